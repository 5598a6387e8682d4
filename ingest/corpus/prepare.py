"""A corpus made ready for any model: read, checked and numbered before anything is written."""

import hashlib
import json
import re
import struct
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import IO

from attnwh.ingest.corpus import annotation, reading, selection
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import as_name, key, take
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import AnnotatorSettings, CorpusSettings, ReadSettings, SelectSettings
from attnwh.support import AttnwhError, note, progress
from attnwh.support.settings import flag

MAX_TEXT = 10_000_000  # characters in one sequence
SIZE = struct.Struct("ii?")


class Corpus:
    """The chosen records, waiting in a temporary file. Only what planning needs of them stays in memory."""

    def __init__(self, name: str, file: IO[str]) -> None:
        self.name, self._file = name, file
        self._digest, self._sizes = hashlib.sha256(), bytearray()
        self.labels: set[str] = set()
        self.spanned: Counter[str] = Counter()  # how many characters lie in the spans of each name
        self.has_questions = False
        self.annotator = "corpus"  # until a record needs one
        self.sampled_from: int | None = None

    def add(self, record: Record) -> None:
        line = record.dump()
        self._digest.update(line.encode())
        self._file.write(f"{json.dumps(record.origin)}\t{line}\n")
        self._sizes += SIZE.pack(len(record.text), 0 if record.skip else len(record.words or []), bool(record.spans))
        for span in record.spans:
            self.spanned[span.name] += span.end - span.start
        self.has_questions |= record.asks
        if record.label is not None and not record.skip:
            self.labels.add(record.label)

    @property
    def hash(self) -> str:
        return self._digest.hexdigest()

    def sizes(self) -> Iterator[tuple[int, int, bool]]:
        """For each record: its characters, its words (0 if it is skipped), and whether it has spans."""
        return SIZE.iter_unpack(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes) // SIZE.size

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(0)
        for line in self._file:
            origin, _, fields = line.partition("\t")
            yield Record.load(fields, json.loads(origin))


@contextmanager
def prepare(settings: CorpusSettings) -> Iterator[Corpus]:
    """Read the whole corpus, choose its sequences and annotate them."""
    given = settings.read.corpus
    name = f"({type(given).__name__} in memory)" if settings.read.in_memory else str(given or "demo")
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        corpus = Corpus(name, file)
        with progress("Reading", settings.select.limit or settings.select.sample, "seq", delay=2) as bar:
            for record in _sequences(corpus, _read(settings.read), settings.select, settings.annotate):
                corpus.add(record)
                bar.update()
        if not len(corpus):
            raise AttnwhError(f"{corpus.name} gives no sequences. Check --corpus and the options that choose from it.")
        yield corpus


def _sequences(
    corpus: Corpus, records: Iterable[Record], settings: SelectSettings, annotating: AnnotatorSettings
) -> Iterator[Record]:
    @cache
    def annotator() -> annotation.Annotator:
        corpus.annotator = annotating.annotator or "none"
        return annotation.create(corpus.annotator, annotating)

    def annotated(records: Iterable[Record]) -> Iterator[Record]:
        return annotation.annotate(records, lambda texts: annotator()(texts))

    records = selection.by_layout(records, settings.unit)
    if settings.unit == "sentence" or settings.window:  # otherwise only the chosen records need annotating
        records = annotated(records)
    if settings.unit == "sentence":
        records = selection.by_sentence(records)
    records = selection.by_window(records, settings.window)
    if settings.pair:
        records = selection.in_pairs(records)
    records = selection.within_bounds(records, settings)
    if settings.sample:
        records, corpus.sampled_from = selection.sampled(records, settings.sample, settings.seed)
        if corpus.sampled_from < settings.sample:
            note(f"--sample {settings.sample}: there are only {corpus.sampled_from} sequences to take.")
    return annotated(map(_finished, islice(records, settings.limit)))


def _read(settings: ReadSettings) -> Iterator[Record]:
    """The reader's records, with the fields that options name moved out of `meta`."""
    named = {"label": "label_column", "source_id": "id_column", "doc": "doc_column"}
    columns = {field: column for field, option in named.items() if (column := getattr(settings, option))}
    unseen = set(columns)
    for number, record in enumerate(reading.read(settings), 1):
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
        record.keep = [*settings.keep, *record.keep]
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
