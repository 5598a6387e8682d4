"""A corpus made ready for any model: read, checked and numbered before anything is written."""

import hashlib
import json
import re
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO

from attnwh.ingest.corpus import annotation, answers, reading, selection
from attnwh.ingest.corpus.formats import chats
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import ClassLabel, as_text, field_key, pop_field
from attnwh.ingest.corpus.records import UNHASHED, Record, Text, Word
from attnwh.ingest.corpus.settings import (
    BARE_TEXT,
    LANGUAGE,
    SPLITTING,
    STANZA,
    AnnotatorSettings,
    CorpusSettings,
    Languages,
    ReadSettings,
    SelectSettings,
)
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.support import AttnwhError, note, progress
from attnwh.support.settings import Need, flag

MAX_TEXT = 10_000_000  # characters in one sequence
LONGEST = 1 << 20  # and in one that is worked on: eight for each token that any model is given
SIZE = struct.Struct("iii")


class Corpus:
    """The chosen records, waiting in a temporary file. Only what planning needs of them stays in memory."""

    def __init__(self, summary: CorpusSummary, file: IO[str]) -> None:
        self.summary, self._file = summary, file
        self._digest, self._sizes = hashlib.sha256(), bytearray()
        self.has_questions = self.has_unanswerable = self.lacks_words = self.has_plain_text = False
        self.first_chat: str | None = None  # where it stands
        self.annotator = "corpus"  # until a record needs one
        self.sampled_from: int | None = None
        self.start = 0  # how many records to pass over

    def add(self, record: Record) -> None:
        line = record.dump()
        self._digest.update(line.encode())
        self._file.write(f"{json.dumps({name: getattr(record, name) for name in UNHASHED})}\t{line}\n")
        words = [] if record.skip else record.words or []
        second = sum(word.start >= record.segments[1][0] for word in words) if record.is_pair else 0
        self._sizes += SIZE.pack(len(record.text), len(words), second)
        self.has_questions |= record.is_question
        self.has_unanswerable |= record.unanswerable
        self.lacks_words |= record.words is None and not record.skip
        self.has_plain_text |= not record.roles
        self.first_chat = self.first_chat or (record.origin if record.roles else None)

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def hash(self) -> str:
        return self._digest.hexdigest()

    def digest(self, count: int) -> str:
        """What `hash` would be if there were only the first `count` records."""
        digest = hashlib.sha256()
        self._file.seek(0)
        for line in islice(self._file, count):
            digest.update(line[line.index("\t") + 1 : -1].encode())
        return digest.hexdigest()

    def unmet_needs(self, settings: CorpusSettings) -> set[Need]:
        """What the options for reading and annotating need, and this corpus does not give them."""
        lacking = reading.lacking(settings.read, self.summary)
        lacking |= {BARE_TEXT, SPLITTING, STANZA} if self.annotator == "corpus" else set()
        lacking |= {STANZA} if settings.annotate.annotator != "stanza" else set()
        return lacking | (
            {LANGUAGE} if STANZA in lacking and not (self.summary.lang or self.summary.target_lang) else set()
        )

    def named_languages(self, settings: AnnotatorSettings) -> AnnotatorSettings:
        """The settings, with each language that only the corpus names."""
        return settings.with_languages(self.summary.lang, self.summary.target_lang)

    def languages(self, settings: AnnotatorSettings) -> AnnotatorSettings:
        """The same, and with those that had to be detected."""
        detected = self.summary.detected
        return self.named_languages(settings).with_languages(detected.lang, detected.target_lang)

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        """Each record's characters, its words (0 if it is skipped), and those of a second segment."""
        return islice(SIZE.iter_unpack(self._sizes), self.start, None)

    def __len__(self) -> int:
        return len(self._sizes) // SIZE.size - self.start

    def __iter__(self) -> Iterator[Record]:
        return (Record.load(fields, **json.loads(unhashed)) for unhashed, fields in self._lines())

    def with_segment_spans(self) -> Iterator[Record]:
        """The records with the spans of a pair's segments, which are not of `hash`."""
        for record in self:
            record.spans += record.segment_spans if self.summary.names_segments else []
            yield record

    def texts(self) -> Iterator[str]:
        return (json.loads(fields)["text"] for _, fields in self._lines())

    def _lines(self) -> Iterator[list[str]]:
        self._file.seek(0)
        return (line.split("\t") for line in islice(self._file, self.start, None))


@contextmanager
def prepare(
    settings: CorpusSettings,
    *,
    truncates: bool = False,
    sources_only: bool = False,
    usual: Languages | None = None,
    check: Callable[[Corpus], None] | None = None,
) -> Iterator[Corpus]:
    """Read the corpus, choose its sequences, say what was understood, and annotate them.

    A text that no model could read is skipped before any work is spent on it or, if the caller `truncates`, shortened.
    A caller that will generate the targets asks for `sources_only`. The `usual` languages stand in for those
    that cannot be detected. `check` may refuse the corpus once it is read, before it is annotated.
    """
    read, select = settings.read, settings.select
    summary = CorpusSummary(
        f"({type(read.corpus).__name__} in memory)" if read.in_memory else " + ".join(read.paths) or "demo"
    )

    def words(texts: list[Text], *, of_target: bool = False) -> list[list[Word]]:
        corpus.annotator = settings.annotate.annotator or "none"
        if corpus.annotator == "stanza":
            named = corpus.languages(settings.annotate)
            summary.detected.detect([text for text, _ in texts], named, usual or Languages(), of_target=of_target)
        own = corpus.languages(settings.annotate)
        return annotation.create(corpus.annotator, own.of_target if of_target else own)(texts)

    annotate = partial(annotation.annotate, annotator=words, of_targets=partial(words, of_target=True))

    with ExitStack() as closing:
        closing.callback(annotation.create.cache_clear)
        corpus = Corpus(summary, closing.enter_context(tempfile.TemporaryFile("w+", encoding="ascii")))
        records = answers.attached(_read(read, select, summary), settings.answers, summary)
        records = map(selection.source_of, records) if sources_only else records
        with progress("Reading", select.limit or select.sample, "seq", delay=2) as bar:
            for record in _sequences(corpus, records, read, select, annotate, truncates):
                corpus.add(record)
                summary.add(record)
                bar.update()
        answers.refuse_trimmed(settings.answers, read.text_fields, summary)
        if not len(corpus):
            raise AttnwhError(f"{corpus.name} gives no sequences. Check --corpus and the options that choose from it.")
        if not summary.sequences:
            raise AttnwhError(f"Every input was skipped. The first: {summary.first_skipped}")
        note(str(summary))
        if check:
            check(corpus)
        if (bare := corpus).lacks_words:
            corpus = Corpus(summary, closing.enter_context(tempfile.TemporaryFile("w+", encoding="ascii")))
            corpus.sampled_from = bare.sampled_from
            with progress("Annotating", len(bare), "seq", delay=2) as bar:
                for record in annotate(bare):
                    corpus.add(record)
                    bar.update()
        yield corpus


def _sequences(
    corpus: Corpus,
    records: Iterable[Record],
    read: ReadSettings,
    settings: SelectSettings,
    annotate: Callable[[Iterable[Record]], Iterator[Record]],
    truncates: bool,
) -> Iterator[Record]:
    records = selection.by_layout(records, settings.unit)
    if settings.unit == "sentence" or settings.window:  # otherwise only the chosen records need annotating
        records = annotate(records)
    if settings.unit == "sentence":
        records = selection.by_sentence(records)
    records = selection.by_window(records, settings.window)
    if settings.pair:
        records = selection.in_pairs(records)
    if read.as_chat:
        records = (chats.as_chat(record, answered=bool(read.pair_column)) for record in records)
    records = selection.within_bounds((_within_reach(record, truncates) for record in records), settings)
    if settings.sample:
        records, corpus.sampled_from = selection.sampled(records, settings.sample, settings.seed)
        if corpus.sampled_from < settings.sample:
            note(f"--sample {settings.sample}: there are only {corpus.sampled_from} sequences to take.")
    return _finished(islice(records, settings.limit))


def _within_reach(record: Record, truncates: bool) -> Record:
    if len(record.text) <= LONGEST or record.skip or (record.is_question and truncates):  # which cuts round the facts
        return record
    if not truncates:
        size = f"{len(record.text):,} characters, over {LONGEST:,}"
        return replace(record, skip=f"too long: {size}; see --too-long and --window")
    if record.words is None and not (record.segments or record.roles) and len(record.text) <= MAX_TEXT:
        return replace(selection.cut(record, 0, LONGEST), cut_from=record.cut_from, shortened=True)
    return record


def _read(settings: ReadSettings, select: SelectSettings, summary: CorpusSummary) -> Iterator[Record]:
    """The reader's records, with the fields that options name moved out of `meta`."""
    named = {"label": "label_column", "source_id": "id_column", "doc": "doc_column"}
    columns = {field: column for field, option in named.items() if (column := getattr(settings, option))}
    alone = columns.get("doc") == "none" and columns.pop("doc")  # each input is its own document
    unseen = set(columns)
    for number, record in enumerate(reading.read(settings, select, summary), 1):
        if alone:
            record.meta, record.doc = ({"doc": record.doc} if record.doc else {}) | record.meta, None
        available = {field_key(name): value for name, value in record.meta.items()}
        available = {"label": record.label, "id": record.source_id, "doc": record.doc} | available
        for field, column in columns.items():
            if (value := as_text(available.get(field_key(column)))) is not None:
                unseen.discard(field)
            if isinstance(taken := pop_field(record.meta, column), ClassLabel) and field == "label":
                record.label_name = taken.name
            setattr(record, field, value)
        if unseen and number == fields.SAMPLE and not any(field_key(columns[field]) in available for field in unseen):
            break
        record.label = record.label and re.sub(r"^(-?[0-9]+)\.0+$", r"\1", record.label)  # as a data frame saves 1
        record.keep = [*settings.keep, *record.keep]
        if not (any if record.roles else all)(record.text[start:end].strip() for start, end in record.parts):
            record.skip = record.skip or "empty text"
        yield record
    for field in sorted(unseen):
        raise AttnwhError(f"No input has a value for {columns[field]!r}. Check {flag(named[field])}.")


def _finished(records: Iterable[Record]) -> Iterator[Record]:
    numbers: dict[str | int, int] = {}
    for seq, record in enumerate(records):
        record.doc = record.doc or record.cut_from  # the pieces of one text are not independent
        record.doc_number = numbers.setdefault(record.doc or seq, len(numbers) + 1)
        if len(record.text) > MAX_TEXT:
            raise AttnwhError(f"{record.origin}: the sequence has over {MAX_TEXT:,} characters. Cut it with --window.")
        yield record
