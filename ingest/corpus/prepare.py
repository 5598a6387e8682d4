"""Prepare a corpus for any model: read, select, check and annotate its sequences before anything is written."""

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

from attnwh.ingest.corpus import annotation, answers, outputs, reading, selection
from attnwh.ingest.corpus.formats import chats
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import ClassLabel, as_text, field_key, pop_field
from attnwh.ingest.corpus.media import checking
from attnwh.ingest.corpus.records import PackedRecord, Record, TextToAnnotate, Word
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
from attnwh.support.media import MediaFile, Reads
from attnwh.support.settings import Need, flag, source_name

MAX_TEXT = 10_000_000  # a sequence with more characters is an error
MAX_USABLE_TEXT = 1 << 20  # a longer one is skipped or cut. This allows 8 characters a token at the longest context
FIRST_FILES = 3
SPREAD_FILES = 10
PACKED_SIZES = struct.Struct("iiif")  # see `Corpus.sizes`


class SpreadFiles:
    """Up to SPREAD_FILES files at even steps through a corpus whose length is not known in advance."""

    def __init__(self) -> None:
        self.kept: list[MediaFile] = []
        self._seen, self._step = 0, 1

    def extend(self, files: list[MediaFile]) -> None:
        for file in files:
            if self._seen % self._step == 0:
                self.kept.append(file)
            if len(self.kept) > SPREAD_FILES:
                self.kept, self._step = self.kept[::2], 2 * self._step
            self._seen += 1


class Corpus:
    """The selected records. They are kept in a temporary file, and only what planning needs stays in memory."""

    def __init__(self, summary: CorpusSummary, file: IO[str]) -> None:
        self.summary = summary
        # A line for each record, of three JSON texts with tabs between them: its unhashed fields, and its
        # `Record.dump` without and with its words.
        self._file = file
        self._digest = hashlib.sha256()
        self._sizes = bytearray()
        self.has_questions = self.has_unanswerable = self.lacks_words = self.has_plain_text = False
        self.first_chat: str | None = None  # the origin of the first record that is a chat
        self.first_files: list[MediaFile] = []  # of the records that are not skipped
        self._spread_files = SpreadFiles()  # of the same records, from all over the corpus
        self.file_bytes = 0  # what the warehouse keeps of all the files
        self.annotator = "corpus"  # stays so if every record comes with its words
        self.start = 0  # how many records iteration skips, because the run that is appended to has them already

    def add(self, record: Record) -> None:
        line = record.dump()
        self._digest.update(line.encode())
        self._file.write(f"{record.dump_unhashed()}\t{replace(record, words=None).dump()}\t{line}\n")
        words = [] if record.skip else record.words or []
        second_words = sum(word.start >= record.segments[1][0] for word in words) if record.is_pair else 0
        files = [] if record.skip else record.files
        self._sizes += PACKED_SIZES.pack(record.size, len(words), second_words, sum(f.seconds or 1 for f in files))
        self.first_files += files[: FIRST_FILES - len(self.first_files)]
        self._spread_files.extend(files)
        self.file_bytes += sum(len(f.preview or "") + f.is_embedded * len(f.source) for f in files) * 3 // 4
        self.has_questions |= record.is_question
        self.has_unanswerable |= record.unanswerable
        self.lacks_words |= record.needs_words
        self.has_plain_text |= not (record.roles or record.skip)
        if record.roles and not self.first_chat:
            self.first_chat = record.origin

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def sampled_files(self) -> list[MediaFile]:
        """Some files that stand for all. Even steps alone would miss one of two kinds of file that take turns."""
        return self.first_files + [file for file in self._spread_files.kept if file not in self.first_files]

    @property
    def hash(self) -> str:
        """The SHA-256 of all records, which is stored as `runs.corpus_hash`."""
        return self._digest.hexdigest()

    def digest(self, count: int) -> str:
        """What `hash` would be if there were only the first `count` records."""
        digest = hashlib.sha256()
        self._file.seek(0)
        for line in islice(self._file, count):
            digest.update(line[line.rindex("\t") + 1 : -1].encode())
        return digest.hexdigest()

    def unmet_needs(self, settings: CorpusSettings) -> set[Need]:
        """The needs of reading and annotating options that this corpus does not meet."""
        unmet = reading.unmet_needs(settings.read, self.summary)
        if self.annotator == "corpus":
            unmet |= {BARE_TEXT, SPLITTING, STANZA}
        if settings.annotate.annotator != "stanza":
            unmet.add(STANZA)
        if STANZA in unmet and not (self.summary.lang or self.summary.target_lang):
            unmet.add(LANGUAGE)
        return unmet

    def named_languages(self, settings: AnnotatorSettings) -> AnnotatorSettings:
        """Fill in the languages that the settings lack and the corpus names, as `translation` objects do."""
        return settings.with_languages(self.summary.lang, self.summary.target_lang)

    def languages(self, settings: AnnotatorSettings) -> AnnotatorSettings:
        """Fill in the languages that the corpus names, and then those that were detected from its text."""
        detected = self.summary.detected
        return self.named_languages(settings).with_languages(detected.lang, detected.target_lang)

    def sizes(self) -> Iterator[tuple[int, int, int, float]]:
        """For each record: its `size`, its words, those of a pair's second segment, and its pictures or seconds.

        All but the first are 0 if it is skipped.
        """
        return islice(PACKED_SIZES.iter_unpack(self._sizes), self.start, None)

    def __len__(self) -> int:
        return len(self._sizes) // PACKED_SIZES.size - self.start

    def __iter__(self) -> Iterator[Record]:
        return (Record.load(dumped, **json.loads(unhashed)) for unhashed, _, dumped in self._lines())

    def packed(self) -> Iterator[PackedRecord]:
        """Yield the records, adding the spans `first` and `second` to pairs. Those spans do not affect `hash`."""
        for unhashed, without_words, dumped in self._lines():
            record = Record.load(without_words, **json.loads(unhashed))
            if self.summary.names_segments:
                record.spans += record.segment_spans
            yield PackedRecord(record, dumped)

    def texts(self) -> Iterator[str]:
        return (json.loads(without_words)["text"] for _, without_words, _ in self._lines())

    def _lines(self) -> Iterator[list[str]]:
        self._file.seek(0)
        return (line.split("\t") for line in islice(self._file, self.start, None))


@contextmanager
def prepare(
    settings: CorpusSettings,
    *,
    truncates: bool = False,
    generates: bool = False,
    sources_only: bool = False,
    model_reads: Callable[[], Reads] | None = None,
    usual: Languages | None = None,
    check: Callable[[Corpus], None] | None = None,
) -> Iterator[Corpus]:
    """Read the corpus, select its sequences, print a summary of them, and annotate them.

    truncates: shorten a text that is too long for any model, instead of skipping it.
    generates: the caller will generate a sound's words or, with `sources_only`, a pair's second segment.
    model_reads: says whether the model takes images or sound. Without it, the corpus is read as text alone.
    usual: the languages to annotate in if they cannot be detected.
    check: called after reading and before annotating, so that the caller can refuse the corpus early.
    """
    read, select = settings.read, settings.select
    summary = CorpusSummary(corpus_name(read), model_reads) if model_reads else CorpusSummary(corpus_name(read))

    def find_words(texts: list[TextToAnnotate], *, of_target: bool = False) -> list[list[Word]]:
        corpus.annotator = settings.annotate.annotator
        if corpus.annotator == "stanza":
            known = corpus.languages(settings.annotate)
            summary.detected.detect([text for text, _ in texts], known, usual or Languages(), of_target=of_target)
        annotating = corpus.languages(settings.annotate)
        return annotation.create(corpus.annotator, annotating.of_target if of_target else annotating)(texts)

    annotate = partial(annotation.annotate, annotator=find_words, target_annotator=partial(find_words, of_target=True))

    with ExitStack() as closing:
        closing.callback(annotation.create.cache_clear)
        corpus = Corpus(summary, closing.enter_context(tempfile.TemporaryFile("w+", encoding="ascii")))
        with progress("Reading", select.limit or select.sample, "seq", delay=2) as bar:
            records = selected_records(
                settings, summary, annotate, truncates=truncates, generates=generates, sources_only=sources_only
            )
            for record in records:
                corpus.add(record)
                summary.add(record)
                bar.update()
        answers.refuse_trimmed_cells(settings.answers, read.text_fields, summary)
        if not len(corpus):
            raise AttnwhError(f"{corpus.name} gives no sequences. Check --corpus and the options that select from it.")
        if not summary.sequences:
            raise AttnwhError(f"Every input was skipped. The first: {summary.first_skipped}")
        note(str(summary))
        if check:
            check(corpus)
        generations = settings.outputs.generations
        if corpus.lacks_words or generations:
            unannotated = corpus
            corpus = Corpus(summary, closing.enter_context(tempfile.TemporaryFile("w+", encoding="ascii")))
            with progress("Annotating", len(unannotated), "seq", delay=2) as bar:
                for record in annotate(unannotated):
                    for copy in outputs.copies(record, generations) if generations else [record]:
                        corpus.add(copy)
                    bar.update()
        if generates and summary.modality != "text":  # the generated words may be the only ones
            corpus.annotator = settings.annotate.annotator
        yield corpus


def corpus_name(read: ReadSettings) -> str:
    return source_name(read.corpus) if read.in_memory else " + ".join(read.paths) or "demo"


def selected_records(
    corpus_settings: CorpusSettings,
    summary: CorpusSummary,
    annotate: Callable[[Iterable[Record]], Iterator[Record]],
    *,
    truncates: bool,
    generates: bool,
    sources_only: bool,
) -> Iterator[Record]:
    """Read a corpus and apply the selection options, in the order that docs/corpora.md gives.

    The records have words only if they came with them, or if the selection needed them.
    """
    read, settings = corpus_settings.read, corpus_settings.select
    given = answers.attach(_read_records(read, settings, summary), corpus_settings.answers, summary)
    if generates:
        given = (selection.source_only(each) if sources_only or _has_sound(each) else each for each in given)
    records: Iterable[Record] = outputs.check_gold(given, corpus_settings.outputs.gold_column, summary)
    records = selection.by_layout(records, settings.unit)
    if settings.unit == "sentence" or settings.window:  # otherwise only the selected records need annotating
        records = annotate(records)
    if settings.unit == "sentence":
        records = selection.by_sentence(records)
    records = selection.by_window(records, settings.window)
    if settings.pair:
        records = selection.in_pairs(records)
    if read.as_chat:
        records = (chats.as_chat(record, second_is_answer=bool(read.pair_column)) for record in records)
    records = (_skip_or_cut_huge_text(record, truncates) for record in records)
    records = selection.apply_word_limits(records, settings)
    if settings.sample:
        records, summary.sampled_from = selection.sample(records, settings.sample, settings.seed)
        if summary.sampled_from < settings.sample:
            note(f"--sample {settings.sample}: there are only {summary.sampled_from} sequences to take.")
    records = map(checking.with_checked_files, islice(records, settings.limit))
    return _number_documents(records, will_be_copied=corpus_settings.outputs.copies > 1)


def _has_sound(record: Record) -> bool:
    return any(file.modality == "audio" for file in record.files)


def _skip_or_cut_huge_text(record: Record, truncates: bool) -> Record:
    """Deal with a text that no model could read, before time is spent on annotating it."""
    if len(record.text) <= MAX_USABLE_TEXT or record.skip:
        return record
    if not truncates:
        size = f"{len(record.text):,} characters, over {MAX_USABLE_TEXT:,}"
        return replace(record, skip=f"too long: {size}; see --too-long and --window")
    # Only a single plain text is cut here. A question is cut later, around its supporting facts.
    if record.words is None and not (record.segments or record.roles) and len(record.text) <= MAX_TEXT:
        return replace(selection.cut(record, 0, MAX_USABLE_TEXT), cut_from=record.cut_from, shortened=True)
    return record


def _read_records(settings: ReadSettings, select: SelectSettings, summary: CorpusSummary) -> Iterator[Record]:
    """Yield the corpus's records, applying --label-column, --id-column, --doc-column and --keep."""
    options = {"label": "label_column", "source_id": "id_column", "doc": "doc_column"}  # by the Record field they fill
    columns = {field: getattr(settings, option) for field, option in options.items() if getattr(settings, option)}
    one_document_each = columns.get("doc") == "none"
    if one_document_each:
        del columns["doc"]
    never_filled = set(columns)
    for number, record in enumerate(reading.read(settings, select, summary), 1):
        if one_document_each:
            if record.doc:
                record.meta = {"doc": record.doc} | record.meta
            record.doc = None
        available = {"label": record.label, "id": record.source_id, "doc": record.doc}
        available |= {field_key(name): value for name, value in record.meta.items()}
        for field, column in columns.items():
            value = as_text(available.get(field_key(column)))
            setattr(record, field, value)
            if value is not None:
                never_filled.discard(field)
            removed = pop_field(record.meta, column)
            if field == "label" and isinstance(removed, ClassLabel):
                record.label_name = removed.name
        # A column that is still absent after this many rows is a mistake, so report it without reading on.
        is_last_chance = never_filled and number == fields.SAMPLE_ROWS
        if is_last_chance and not any(field_key(columns[field]) in available for field in never_filled):
            break
        if record.label:
            record.label = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", record.label)  # a data frame may save 1 as 1.0
        record.keep = [*settings.keep, *record.keep]
        if not (record.skip or record.files) and _is_empty(record):
            record.skip = "empty text"
        yield record
    if never_filled:
        field = min(never_filled)
        raise AttnwhError(f"No input has a value for {columns[field]!r}. Check {flag(options[field])}.")


def _is_empty(record: Record) -> bool:
    """A chat is empty if all its messages are blank. Any other record is empty if one of its segments is."""
    blank = [not record.text[start:end].strip() for start, end in record.parts]
    return all(blank) if record.roles else any(blank)


def _number_documents(records: Iterable[Record], *, will_be_copied: bool) -> Iterator[Record]:
    """Set each record's `doc_number`, and refuse a sequence that is over MAX_TEXT."""
    numbers: dict[str | int, int] = {}
    for seq, record in enumerate(records):
        record.doc = record.doc or record.cut_from  # sequences cut from one text are not independent
        if will_be_copied:  # and neither are the outputs for one prompt
            record.doc = record.doc or record.origin
        record.doc_number = numbers.setdefault(record.doc or seq, len(numbers) + 1)
        if len(record.text) > MAX_TEXT:
            raise AttnwhError(f"{record.origin}: the sequence has over {MAX_TEXT:,} characters. Cut it with --window.")
        yield record
