"""From a record to the model's input."""

from dataclasses import dataclass

from attnwh.ingest import chat, generate
from attnwh.ingest.align import Alignment, Row, align, align_tokens
from attnwh.ingest.annotators import Annotator, split_only
from attnwh.ingest.models import Model
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.records import Fed, Record, Skip
from attnwh.ingest.tokens import Frame, Token
from attnwh.schema.errors import AttnwhError


@dataclass(frozen=True)
class Encoded:
    record: Record
    alignment: Alignment
    words: list[Row]
    truncated: bool


def encode(record: Record, model: Model, options: IngestOptions, annotator: Annotator = split_only) -> Encoded:
    """`annotator` is for the words that --generate adds."""
    if record.skip:
        raise Skip(record.skip)
    fed, frame, segments = _tokenised(record, model, options)
    limit = model.token_limit(options.max_tokens) - (options.generate or 0)
    size = len(frame) + sum(map(len, segments))
    if size > limit:
        if options.too_long == "skip" or limit < len(frame) + len(segments):
            raise Skip(f"too long: {size} tokens, over {limit}; see --too-long, --window and --max-tokens")
        segments = _shortened(segments, limit - len(frame))
    if not (tokens := frame.around(segments)):
        raise Skip("the tokenizer has no token for any of it")
    if options.generate:
        record, fed, tokens = generate.continued(record, fed, tokens, model, options.generate, annotator)
    aligned = (align_tokens if options.level == "token" else align)(record, fed, tokens)
    return Encoded(record, *aligned, truncated=size > limit)


def _tokenised(record: Record, model: Model, options: IngestOptions) -> tuple[Fed, Frame, list[list[Token]]]:
    if record.roles:
        if options.feed == "words":
            raise AttnwhError("A chat goes through its template as written. Leave out --feed words.")
        fed, tokens = chat.feed(record, model.tokenizer, prompt=bool(options.generate))
        opening = [] if tokens and tokens[0].special else model.frame(1, bos=not options.no_bos).gaps[0]
        return fed, Frame([opening, []], [0]), [tokens]
    fed = _as_fed(record, options.feed)
    frame = model.frame(len(fed.parts), bos=not options.no_bos)
    parts = fed.parts if len(frame.type_ids) == len(fed.parts) else [(0, len(fed.text))]
    return fed, frame, [model.tokenizer.split(fed.text, part) for part in parts]


def _shortened(segments: list[list[Token]], room: int) -> list[list[Token]]:
    """Cut from the end, and of a pair from the longer segment first."""
    if len(segments) == 1:
        return [segments[0][:room]]
    first, second = segments
    kept = min(len(first), max(room - len(second), (room + 1) // 2))
    return [first[:kept], second[: room - kept]]


def _as_fed(record: Record, feed: str) -> Fed:
    words = record.words or []
    if feed == "text":
        return Fed(record.text, [(word.start, word.end) for word in words], record.parts)
    ranges, at = [], 0
    for word in words:
        ranges.append((at, at + len(word.form)))
        at += len(word.form) + 1
    inside = [[r for r, w in zip(ranges, words, strict=True) if start <= w.start < end] for start, end in record.parts]
    return Fed(" ".join(word.form for word in words), ranges, [(part[0][0], part[-1][1]) for part in inside])
