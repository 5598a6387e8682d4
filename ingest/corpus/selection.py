"""From what a reader gives to the sequences that were asked for: cutting, joining, pairing and choosing."""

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

LINE, PARAGRAPH = re.compile(r"\S(?:.*\S)?"), re.compile(r"\S(?:.*\S)?(?:[^\S\n]*\n[^\S\n]*\S(?:.*\S)?)*")


def cut(record: Record, start: int, end: int, words: list[Word] | None = None) -> Record:
    """A stretch of a record's text as a record."""
    if record.segments or record.roles:
        raise AttnwhError(f"{record.origin}: a pair or a chat cannot be cut up. Leave out --unit and --window.")
    inside = (span for span in record.spans if span.start < end and start < span.end)
    spans = [replace(span, start=max(span.start, start) - start, end=min(span.end, end) - start) for span in inside]
    text, meta = record.text[start:end], dict(record.meta)
    return replace(record, text=text, words=words, spans=spans, meta=meta, continues=False, cut_from=record.origin)


def source_of(record: Record) -> Record:
    """A pair's first segment. The second goes to `meta`, as the `reference` for a target that is to be generated."""
    if not record.is_pair or record.is_question:
        return record
    (_, end), second = record.segments
    words = record.words and [word for word in record.words if word.start < end]
    alone = cut(replace(record, segments=[]), 0, end, words)
    name = "reference" if "reference" not in record.meta else "given target"
    return replace(alone, cut_from=record.cut_from, meta=alone.meta | {name: record.text[slice(*second)]})


def cut_words(record: Record, first: int, last: int) -> Record:
    """A record of words `first` to `last`, exclusive, from 0. A word whose parent is cut off has none."""
    words = (record.words or [])[first:last]
    start, sentence = words[0].start, words[0].sentence
    parents = (w.parent and (w.parent - first if first < w.parent <= last else None) for w in words)
    moved = [word.moved(-start, -sentence, parent) for word, parent in zip(words, parents, strict=True)]
    return cut(record, start, words[-1].end, moved)


def join(records: list[Record], *, as_segments: bool = False) -> Record:
    """Several records as one. Fields on which the records differ become lists in `meta`."""
    if len(records) == 1:
        return records[0]
    if paired := next((record for record in records if record.segments or record.roles), None):
        raise AttnwhError(f"{paired.origin}: this has segments already. Leave out --pair.")
    whole = replace(
        records[0], text=" ".join(record.text for record in records), segments=[], spans=[], continues=False
    )
    whole.words, at = None if whole.words is None else [], 0
    for record in records:
        if whole.words is not None:
            annotation.extend(whole.words, record.words or [], at)
        whole.spans += [replace(span, start=span.start + at, end=span.end + at) for span in record.spans]
        if as_segments:
            whole.segments.append((at, at + len(record.text)))
        at += len(record.text) + 1
    keys = dict.fromkeys(key for record in records for key in record.meta)
    whole.meta = {key: _merged([record.meta[key] for record in records if key in record.meta]) for key in keys}
    if isinstance(labels := _merged([record.label for record in records]), list):
        whole.label, whole.label_name, whole.meta["label"] = None, None, labels
    whole.source_id = "+".join(dict.fromkeys(filter(None, (record.source_id for record in records)))) or None
    return whole


def _merged(values: list[Any]) -> Any:
    return values[0] if all(value == values[0] for value in values) else values


def by_layout(records: Iterable[Record], unit: str | None) -> Iterator[Record]:
    """Cut texts that have several lines or paragraphs, such as a table's cells, into those."""
    for record in records:
        pattern = {"line": LINE, "paragraph": PARAGRAPH}.get(unit or "") if record.words is None else None
        spans = [match.span() for match in pattern.finditer(record.text)] if pattern else []
        yield from [cut(record, *span) for span in spans] if len(spans) > 1 else [record]


def by_sentence(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if record.skip or not record.words or record.words[-1].sentence == 0:
            yield record
            continue
        first = 0
        for _, words in groupby(record.words, lambda word: word.sentence):
            yield cut_words(record, first, first := first + len(list(words)))


def by_window(records: Iterable[Record], size: int | None) -> Iterator[Record]:
    """Join the records that continue a unit, and cut it every `size` words, though never inside a contraction."""
    held: list[Record] = []
    count = 0
    for record in records:
        if held and not record.continues:
            yield join(held)
            held, count = [], 0
        if record.skip:
            yield record
            continue
        words, first = record.words or [], 0
        while size and count + len(words) - first >= size and first < len(words):
            last = first + size - count
            while last < len(words) and words[last].start < words[last - 1].end:
                last += 1
            yield join([*held, record if (first, last) == (0, len(words)) else cut_words(record, first, last)])
            held, count, first = [], 0, last
        if first == 0 or first < len(words):
            held.append(cut_words(record, first, len(words)) if first else record)
            count += len(words) - first
    if held:
        yield join(held)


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


def within_bounds(records: Iterable[Record], settings: SelectSettings) -> Iterator[Record]:
    """Skip what is too short or long. Plain text is counted by Unicode's rules, so only what stays is annotated."""
    for record in records:
        if (settings.min_words or settings.max_words) and not record.skip:
            count = len(record.words or []) or sum(map(len, annotation.split_only(annotation.texts(record))))
            if count < (settings.min_words or 0):
                record.skip = f"{count} words, under --min-words"
            elif count > (settings.max_words or count):
                record.skip = f"{count} words, over --max-words"
        yield record


def sampled(records: Iterable[Record], size: int, seed: int) -> tuple[list[Record], int]:
    """A uniform sample of the records that are not skipped, in corpus order, and how many those were."""
    chance = random.Random(seed)
    reservoir: list[tuple[int, Record]] = []
    seen = 0
    for seen, record in enumerate((record for record in records if not record.skip), 1):
        if seen <= size:
            reservoir.append((seen, record))
        elif (place := int(chance.random() * seen)) < size:
            reservoir[place] = (seen, record)
    return [record for _, record in sorted(reservoir, key=lambda item: item[0])], seen
