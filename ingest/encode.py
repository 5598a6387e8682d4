"""From a record to the model's input."""

from dataclasses import dataclass

from attnwh.ingest.align import Alignment, Row, align
from attnwh.ingest.models import Model
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.records import Range, Record


@dataclass(frozen=True)
class Encoded:
    record: Record
    alignment: Alignment
    words: list[Row]
    truncated: bool


class Skip(Exception):
    """The record cannot be given to this model. The message is the reason."""


def encode(record: Record, model: Model, options: IngestOptions) -> Encoded:
    if record.skip:
        raise Skip(record.skip)
    text, ranges, parts = _as_fed(record, options.feed)
    frame = model.tokenizer.frame(len(parts))
    tokens = frame.around([model.tokenizer.split(text, part) for part in parts])
    if len(tokens) > model.adapter.max_tokens:
        raise Skip(f"too long: {len(tokens)} tokens, and the limit is {model.adapter.max_tokens}")
    return Encoded(record, *align(record, tokens, ranges, parts), False)


def _as_fed(record: Record, feed: str) -> tuple[str, list[Range], list[Range]]:
    """The text that the model sees, with the ranges of its words and of its segments."""
    words = record.words or []
    if feed == "text":
        return record.text, [(word.start, word.end) for word in words], record.parts
    ranges, at = [], 0
    for word in words:
        ranges.append((at, at + len(word.form)))
        at += len(word.form) + 1
    inside = [[r for r, w in zip(ranges, words, strict=True) if start <= w.start < end] for start, end in record.parts]
    return " ".join(word.form for word in words), ranges, [(part[0][0], part[-1][1]) for part in inside]
