"""Turn a corpus's records into the sequences that were asked for, by cutting, joining, pairing and sampling."""

import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.records import Record, Word
from attnwh.ingest.corpus.settings import SelectSettings
from attnwh.support import AttnwhError

LINE = r"\S(?:.*\S)?"  # without the white space round it
UNIT_PATTERNS = {"line": re.compile(LINE), "paragraph": re.compile(rf"{LINE}(?:[^\S\n]*\n[^\S\n]*{LINE})*")}


def cut(record: Record, start: int, end: int, words: list[Word] | None = None) -> Record:
    """Make a record of `text[start:end]`. Spans are clipped to that range."""
    if record.segments or record.roles:
        raise AttnwhError(f"{record.origin}: a pair or a chat cannot be cut up. Leave out --unit and --window.")
    _refuse_files(record)
    inside = (span for span in record.spans if span.start < end and start < span.end)
    spans = [replace(span, start=max(span.start, start) - start, end=min(span.end, end) - start) for span in inside]
    text, meta = record.text[start:end], dict(record.meta)
    return replace(record, text=text, words=words, spans=spans, meta=meta, continues=False, cut_from=record.origin)


def _refuse_files(record: Record) -> None:
    if record.files:
        raise AttnwhError(
            f"{record.origin}: a text with a picture or a sound cannot be cut up or joined with another. "
            "Leave out --unit, --window and --pair."
        )


def source_only(record: Record) -> Record:
    """Keep only a pair's source, or a sound. The target goes to `meta`, as the `reference` for the generated one."""
    name = "reference" if "reference" not in record.meta else "given target"
    if record.files and record.text:
        return replace(record, text="", words=None, spans=[], meta=record.meta | {name: record.text})
    if not record.is_pair or record.is_question:
        return record
    (_, source_end), target = record.segments
    words = record.words and [word for word in record.words if word.start < source_end]
    source = cut(replace(record, segments=[]), 0, source_end, words)
    return replace(source, cut_from=record.cut_from, meta=source.meta | {name: record.text[slice(*target)]})


def cut_words(record: Record, first: int, last: int) -> Record:
    """Make a record of `words[first:last]`. A word whose parent is outside that range gets no parent."""
    words = (record.words or [])[first:last]
    start, first_sentence = words[0].start, words[0].sentence
    shifted = []
    for word in words:
        parent = word.parent
        if parent:  # not a root
            parent = parent - first if first < parent <= last else None
        shifted.append(word.shifted(-start, -first_sentence, parent))
    return cut(record, start, words[-1].end, shifted)


def join(records: list[Record], *, as_segments: bool = False) -> Record:
    """Join several records into one. Fields on which they differ become lists in `meta`."""
    if len(records) == 1:
        return records[0]
    for record in records:
        _refuse_files(record)
        if record.segments or record.roles:
            raise AttnwhError(
                f"{record.origin}: this has segments already, as a pair or a chat, so it cannot be joined with "
                "another. Leave out --pair and --unit document."
            )
    text = " ".join(record.text for record in records)
    words: list[Word] | None = None if records[0].words is None else []
    joined = replace(records[0], text=text, words=words, segments=[], spans=[], continues=False)
    offset = 0
    for record in records:
        if words is not None:
            annotation.extend(words, record.words or [], offset)
        joined.spans += [replace(span, start=span.start + offset, end=span.end + offset) for span in record.spans]
        if as_segments:
            joined.segments.append((offset, offset + len(record.text)))
        offset += len(record.text) + 1
    joined.meta = {}
    for key in dict.fromkeys(key for record in records for key in record.meta):
        joined.meta[key] = _one_or_all([record.meta[key] for record in records if key in record.meta])
    labels = _one_or_all([record.label for record in records])
    if isinstance(labels, list):
        joined.label = joined.label_name = None
        joined.meta["label"] = labels
    ids = dict.fromkeys(record.source_id for record in records if record.source_id)
    joined.source_id = "+".join(ids) or None
    return joined


def _one_or_all(values: list[Any]) -> Any:
    """The common value if all are equal, and otherwise the list."""
    return values[0] if all(value == values[0] for value in values) else values


def by_layout(records: Iterable[Record], unit: str | None) -> Iterator[Record]:
    """Apply --unit line or paragraph to texts that have several of them, as a table's cell may."""
    pattern = UNIT_PATTERNS.get(unit or "")
    for record in records:
        ranges = [match.span() for match in pattern.finditer(record.text)] if pattern and record.words is None else []
        if len(ranges) > 1:
            yield from (cut(record, start, end) for start, end in ranges)
        else:
            yield record


def by_sentence(records: Iterable[Record]) -> Iterator[Record]:
    """Cut annotated records into their sentences."""
    for record in records:
        if record.skip or not record.words or record.words[-1].sentence == 0:
            yield record
            continue
        first = 0
        for _, words in groupby(record.words, lambda word: word.sentence):
            last = first + len(list(words))
            yield cut_words(record, first, last)
            first = last


def by_window(records: Iterable[Record], size: int | None) -> Iterator[Record]:
    """Join the records that belong to one unit, and cut the unit every `size` words, but never inside a contraction."""
    pending: list[Record] = []  # the start of the current window
    pending_words = 0
    for record in records:
        if pending and not record.continues:
            yield join(pending)
            pending, pending_words = [], 0
        if record.skip:
            yield record
            continue
        words, first = record.words or [], 0
        while size and pending_words + len(words) - first >= size and first < len(words):
            last = first + size - pending_words
            while last < len(words) and words[last].start < words[last - 1].end:
                last += 1
            is_whole_record = first == 0 and last == len(words)
            yield join([*pending, record if is_whole_record else cut_words(record, first, last)])
            pending, pending_words, first = [], 0, last
        if first == 0 or first < len(words):
            pending.append(cut_words(record, first, len(words)) if first else record)
            pending_words += len(words) - first
    if pending:
        yield join(pending)


def in_pairs(records: Iterable[Record]) -> Iterator[Record]:
    """Join the first record with the second, the third with the fourth, and so on within each document."""
    for _, document in groupby(records, lambda record: record.doc):
        waiting = None
        for record in document:
            if record.skip:
                yield record
            elif waiting is None:
                waiting = record
            else:
                yield join([waiting, record], as_segments=True)
                waiting = None
        if waiting:
            yield replace(waiting, skip="--pair: no neighbouring unit of its document is left")


def apply_word_limits(records: Iterable[Record], settings: SelectSettings) -> Iterator[Record]:
    """Skip the records outside --min-words and --max-words.

    Text that is not annotated yet is counted by Unicode's rules, so that skipped records never need annotating.
    """
    for record in records:
        if (settings.min_words or settings.max_words) and not record.skip:
            count = len(record.words or []) or sum(map(len, annotation.split_only(annotation.segment_texts(record))))
            if settings.min_words and count < settings.min_words:
                record.skip = f"{count} words, under --min-words"
            elif settings.max_words and count > settings.max_words:
                record.skip = f"{count} words, over --max-words"
        yield record


def sample(records: Iterable[Record], size: int, seed: int) -> tuple[list[Record], int]:
    """Sample the records that are not skipped, uniformly. Return them in corpus order, and how many there were."""
    rng = random.Random(seed)
    reservoir: list[tuple[int, Record]] = []
    seen = 0
    for seen, record in enumerate((record for record in records if not record.skip), 1):
        if seen <= size:
            reservoir.append((seen, record))
            continue
        slot = int(rng.random() * seen)
        if slot < size:
            reservoir[slot] = (seen, record)
    return [record for _, record in sorted(reservoir, key=lambda item: item[0])], seen
