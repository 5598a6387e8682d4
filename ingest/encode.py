"""From a record to the model's input."""

from dataclasses import dataclass

from attnwh.ingest.align import Alignment, Row, align, align_tokens
from attnwh.ingest.models import Model
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.records import Range, Record
from attnwh.ingest.tokens import Token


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
    frame = model.frame(len(parts), bos=not options.no_bos)
    fed = parts if len(frame.type_ids) == len(parts) else [(0, len(text))]
    segments = [model.tokenizer.split(text, part) for part in fed]
    limit, size = model.token_limit(options.max_tokens), len(frame) + sum(map(len, segments))
    if size > limit:
        if options.too_long == "skip" or limit < len(frame) + len(segments):
            raise Skip(f"too long: {size} tokens, over {limit}; see --too-long, --window and --max-tokens")
        segments = _shortened(segments, limit - len(frame))
    if not (tokens := frame.around(segments)):
        raise Skip("the tokenizer has no token for any of it")
    if options.level == "token":
        aligned = align_tokens(record, tokens, ranges, parts, in_text=options.feed == "text")
    else:
        aligned = align(record, tokens, ranges, parts)
    return Encoded(record, *aligned, truncated=size > limit)


def _shortened(segments: list[list[Token]], room: int) -> list[list[Token]]:
    """Cut from the end, and of a pair from the longer segment first."""
    if len(segments) == 1:
        return [segments[0][:room]]
    first, second = segments
    kept = min(len(first), max(room - len(second), (room + 1) // 2))
    return [first[:kept], second[: room - kept]]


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
