"""A corpus made ready for any model: read, checked and numbered before anything is written."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import IO

from attnwh.ingest.corpus import annotation, reading, selection
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import as_name, key, take
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.options import AnnotatorOptions
from attnwh.support.errors import AttnwhError, note
from attnwh.support.progress import progress
from attnwh.support.settings import flag

MAX_TEXT = 10_000_000  # characters in one sequence


@dataclass
class Corpus:
    """The records wait in a temporary file, so a corpus can be gone through often and never held."""

    name: str
    file: IO[str]
    hash: str = ""
    count: int = 0
    annotator: str = "corpus"  # until a record needs one
    sampled_from: int | None = None

    def __iter__(self) -> Iterator[Record]:
        self.file.seek(0)
        for line in self.file:
            origin, _, fields = line.partition("\t")
            yield Record.load(fields, json.loads(origin))


@contextmanager
def prepare(options: AnnotatorOptions) -> Iterator[Corpus]:
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        name = f"({type(options.corpus).__name__} in memory)" if options.in_memory else str(options.corpus or "demo")
        corpus, digest = Corpus(name, file), hashlib.sha256()
        with progress("Reading", options.limit or options.sample, "seq", delay=2) as bar:
            for record in _sequences(corpus, options):
                line = record.dump()
                digest.update(line.encode())
                file.write(f"{json.dumps(record.origin)}\t{line}\n")
                corpus.count += 1
                bar.update()
        if not corpus.count:
            raise AttnwhError(f"{corpus.name} gives no sequences. Check --corpus and the options that choose from it.")
        corpus.hash = digest.hexdigest()
        yield corpus


def _sequences(corpus: Corpus, options: AnnotatorOptions) -> Iterator[Record]:
    @cache
    def annotator() -> annotation.Annotator:
        corpus.annotator = options.annotator
        return annotation.create(options.annotator, options)

    def annotated(records: Iterable[Record]) -> Iterator[Record]:
        return annotation.annotate(records, lambda texts: annotator()(texts))

    records: Iterable[Record] = selection.by_layout(_read(options), options.unit)
    if options.unit == "sentence" or options.window:  # otherwise only the chosen records need annotating
        records = annotated(records)
    if options.unit == "sentence":
        records = selection.by_sentence(records)
    records = selection.by_window(records, options.window)
    if options.pair:
        records = selection.in_pairs(records)
    records = selection.within_bounds(records, options)
    if options.sample:
        records, corpus.sampled_from = selection.sampled(records, options.sample, options.seed)
        if corpus.sampled_from < options.sample:
            note(f"--sample {options.sample}: there are only {corpus.sampled_from} sequences to take.")
    return annotated(map(_finished, islice(records, options.limit)))


def _read(options: AnnotatorOptions) -> Iterator[Record]:
    """The reader's records, with the fields that options name moved out of `meta`."""
    named = {"label": "label_column", "source_id": "id_column", "doc": "doc_column"}
    columns = {field: column for field, option in named.items() if (column := getattr(options, option))}
    unseen = set(columns)
    for number, record in enumerate(reading.read(options), 1):
        available = {key(name): value for name, value in record.meta.items()}
        available = {"label": record.label, "id": record.source_id, "doc": record.doc} | available
        for field, column in columns.items():
            if (value := as_name(available.get(key(column)))) is not None:
                unseen.discard(field)
            take(record.meta, column)
            setattr(record, field, value)
        if unseen and number == fields.SAMPLE and not any(key(columns[field]) in available for field in unseen):
            break
        record.label = record.label and re.sub(r"^(-?[0-9]+)\.0+$", r"\1", record.label)  # as a data frame saves 1
        record.keep = [*options.keep, *record.keep]
        if not (any if record.roles else all)(record.text[start:end].strip() for start, end in record.parts):
            record.skip = record.skip or "empty text"
        yield record
    for field in sorted(unseen):
        raise AttnwhError(f"No input has a value for {columns[field]!r}. Check {flag(named[field])}.")


def _finished(record: Record) -> Record:
    record.doc = record.doc or record.cut_from  # the pieces of one text are not independent
    if len(record.text) > MAX_TEXT:
        raise AttnwhError(f"{record.origin}: the sequence has over {MAX_TEXT:,} characters. Cut it with --window.")
    return record
