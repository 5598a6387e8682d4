"""From a record to the model's input."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from attnwh.ingest.corpus.annotation import Annotator, split_only
from attnwh.ingest.corpus.records import FACT, ModelText, Range, Record, Skip
from attnwh.ingest.encode import chat, markers, readings
from attnwh.ingest.encode.align import Alignment, align, align_tokens, positions
from attnwh.ingest.encode.settings import POSITIONS_PER_TOKEN, EncodeSettings
from attnwh.ingest.encode.sources import chosen_sources
from attnwh.ingest.model import generate
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.tokenizer import Frame, Token
from attnwh.support import AttnwhError, Ints, Row


@dataclass(frozen=True)
class Encoded:
    record: Record
    alignment: Alignment
    words: list[Row]
    truncated: bool
    context: list[Range | None]  # for each token of a pair's second segment, its characters in the record's text
    sources: Ints  # the positions whose rows are kept
    cuts_spans: bool  # whether a span attends if only some of its rows are among them
    cls: int  # the token that a question-answering model points at to give no answer
    answer: readings.Answer


def encode(record: Record, model: Model, settings: EncodeSettings, annotator: Annotator = split_only) -> Encoded:
    """Tokenise a record and align it, or raise `Skip`. `annotator` is for the words that --generate adds."""
    if record.skip:
        raise Skip(record.skip)
    fed, frame, segments = _tokenised(record, model, settings)
    whole = segments
    answer = readings.answer_of(record, fed, frame.around(whole), model) if record.answer else readings.Answer()
    most = model.token_limit(settings.max_tokens, few_rows=settings.chooses_rows)
    limit, size = most - (settings.generate or 0), len(frame) + sum(map(len, segments))
    if answer.ids and size + answer.added > limit:
        raise Skip(f"too long: {size + answer.added} tokens with its answer, over {most}; see --max-tokens")
    if size > limit and (kept := _around_facts(record, fed, segments, limit - len(frame))):
        segments = kept
    elif size > limit:
        if settings.too_long == "skip" or limit < len(frame) + len(segments):
            more = f" and {settings.generate} to generate" * bool(settings.generate)
            raise Skip(f"too long: {size} tokens{more}, over {most}; see --too-long, --window and --max-tokens")
        segments = _shortened(segments, limit - len(frame))
    if settings.level == "word":
        segments = _within(POSITIONS_PER_TOKEN * most - (settings.generate or 0), fed, frame, segments, settings)
    if not (tokens := frame.around(segments)):
        raise Skip("the tokenizer has no token for any of it")
    truncated = segments != whole or record.shortened
    if answer.ids and truncated:
        raise Skip("too long: a text with an answer is not truncated; see --max-tokens")
    if settings.generate:
        record, fed, tokens = generate.continued(record, fed, tokens, model, settings.generate, annotator)
    alignment, words = (align_tokens if settings.level == "token" else align)(record, fed, tokens)
    sources = chosen_sources(record.spans, words, alignment.length, model.network.causal, settings)
    context, cls = _context(record, fed, tokens), next((n for n, t in enumerate(tokens) if t.special == "cls"), 0)
    return Encoded(record, alignment, words, truncated, context, sources, bool(settings.from_last), cls, answer)


def _within(
    limit: int, fed: ModelText, frame: Frame, segments: list[list[Token]], settings: EncodeSettings
) -> list[list[Token]]:
    """The segments, cut if need be to `limit` positions, which the limit on tokens does not bound."""

    def size(room: int) -> int:
        return positions(fed, frame.around(_shortened(segments, room)))

    whole = sum(map(len, segments))
    if len(fed.ranges) + len(frame) + whole <= limit or (found := size(whole)) <= limit:
        return segments
    if settings.too_long == "skip":
        raise Skip(f"too long: {found:,} positions, over {limit:,}; see --too-long, --window and --max-tokens")
    if size(len(segments)) > limit:  # a single token has too many words, and keeps its first
        share = (limit - len(frame)) // len(segments)
        return [[replace(t, end=min(t.end, t.start + share)) for t in segment[:1]] for segment in segments]
    return _shortened(segments, bisect_right(range(whole), limit, key=size) - 1)


def _context(record: Record, fed: ModelText, tokens: list[Token]) -> list[Range | None]:
    if len(fed.parts) != 2:
        return []
    ends, words = [end for _, end in fed.ranges], record.words or []

    def place(token: Token) -> Range:
        word = words[min(bisect_right(ends, token.start), len(words) - 1)]
        return (max(token.start, fed.parts[1][0]), token.end) if fed.text == record.text else (word.start, word.end)

    return [place(token) if not token.special and token.end > fed.parts[1][0] else None for token in tokens]


def _around_facts(record: Record, fed: ModelText, segments: list[list[Token]], room: int) -> list[list[Token]] | None:
    """A question, its supporting facts, and as many of the words nearest to those as fit. None if the facts don't."""
    words, facts = record.words or [], [span for span in record.spans if span.name == FACT]
    anchors = [n for n, word in enumerate(words) if any(f.start < word.end and word.start < f.end for f in facts)]
    if not anchors or len(fed.parts) != 2:
        return None
    ends = [end for _, end in fed.ranges]

    def distance(token: Token) -> int:
        word = bisect_right(ends, token.start)
        near = anchors[max(0, (at := bisect_right(anchors, word)) - 1) : at + 1]
        return 0 if token.end <= fed.parts[0][1] else min(abs(word - anchor) for anchor in near)

    too_far = sorted(distance(token) for segment in segments for token in segment)[max(room, 0)]
    return [[token for token in segment if distance(token) < too_far] for segment in segments] if too_far else None


def _tokenised(record: Record, model: Model, settings: EncodeSettings) -> tuple[ModelText, Frame, list[list[Token]]]:
    if record.roles:
        if settings.feed == "words":
            raise AttnwhError("A chat goes through its template as written. Leave out --feed words.")
        fed = chat.written(record, model.tokenizer.original, prompt=bool(settings.generate or record.answer))
        fed = replace(fed, parts=[(0, len(readings.prompt(record, fed.text)))])
        fed, (tokens,) = markers.split(fed, fed.parts, model.tokenizer, quoted=settings.markers)
        opening = [] if tokens and tokens[0].special else model.frame(1, bos=not settings.no_bos).gaps[0]
        return fed, Frame([opening, []], [0]), [tokens]
    fed = _as_fed(record, settings.feed)
    frame = model.frame(len(fed.parts), bos=not settings.no_bos)
    parts = fed.parts if len(frame.type_ids) == len(fed.parts) else [(0, len(fed.text))]
    if record.answer and model.network.causal:  # nothing comes between the text and its answer
        frame, parts = replace(frame, gaps=[frame.gaps[0], []]), [(0, len(readings.prompt(record, fed.text)))]
    if not settings.markers and (model.network.causal or not record.answer):
        return fed, frame, [model.tokenizer.split(fed.text, part) for part in parts]
    find = model.tokenizer.marker_pattern.findall
    if fed.text != record.text and (lost := set(find(record.text)) - set(find(fed.text))):
        raise AttnwhError(
            f"{record.origin}: --feed words cuts {min(lost)} apart. Leave it out, or give --keep for that."
        )
    fed, segments = markers.split(replace(fed, stretches=parts), parts, model.tokenizer, quoted=True)
    if record.answer:
        segments = [readings.closed_up(fed.text, tokens) for tokens in segments]
    if segments[0] and segments[0][0].special and not model.tokenizer.frame(1).gaps[0]:  # it needs no BOS of ours
        frame = replace(frame, gaps=[[], *frame.gaps[1:]])
    return fed, frame, markers.undoubled(frame, segments)


def _shortened(segments: list[list[Token]], room: int) -> list[list[Token]]:
    """Cut segments to `room` tokens in all: from the end, and of a pair from the longer first."""
    if len(segments) == 1:
        return [segments[0][:room]]
    first, second = segments
    kept = min(len(first), max(room - len(second), (room + 1) // 2))
    return [first[:kept], second[: room - kept]]


def _as_fed(record: Record, feed: str) -> ModelText:
    words = record.words or []
    if feed == "text":
        return ModelText(record.text, [(word.start, word.end) for word in words], record.parts)
    ranges, at = [], 0
    for word in words:
        ranges.append((at, at + len(word.form)))
        at += len(word.form) + 1
    inside = [[r for r, w in zip(ranges, words, strict=True) if start <= w.start < end] for start, end in record.parts]
    return ModelText(" ".join(word.form for word in words), ranges, [(part[0][0], part[-1][1]) for part in inside])
