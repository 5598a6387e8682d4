"""What `--generate` gave, as one more segment of its record: with its words and spans, and in those very tokens."""

import os
from dataclasses import replace
from itertools import groupby

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.messages import CLOSE, OPEN, REASONING, flatten_message
from attnwh.ingest.corpus.records import AS_SPACED, FIRST, GENERATED, SECOND, ModelText, Record, Span
from attnwh.ingest.encode import markers
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Range

CONTEXT = 4  # tokens decoded before the continuation, because a decoder may drop a text's first space
SPEAKER = "assistant"


def continued(
    record: Record,
    fed: ModelText,
    tokens: list[Token],
    ids: list[int],
    tokenizer: Tokenizer,
    annotator: annotation.Annotator,
    *,
    apart: bool,
) -> tuple[Record, ModelText, list[Token]]:
    """A record with the generated `ids` as one more segment. A target stands `apart`."""
    fed = replace(fed, text=fed.text + " " * apart)
    text, more, pieces = _written(tokenizer, [token.id for token in tokens[-CONTEXT:]], ids)
    patterns, edges = [own for own in record.keep if own != AS_SPACED], [edge for piece in pieces for edge in piece]
    (words,) = annotator([(text, annotation.kept_ranges(text, patterns, edges))])
    end = len(fed.text)
    more = [replace(token, start=end + token.start, end=end + token.end, generated=True) for token in more]
    ranges, stretches = [(end + word.start, end + word.end) for word in words], [(end + a, end + b) for a, b in pieces]
    ranges, stretches, more = markers.set_apart(ranges, stretches, more, "space")
    part = (end, end + len(text))
    longer_fed = ModelText(fed.text + text, fed.ranges + ranges, [*fed.parts, part], [*fed.spoken, *stretches])

    start = len(before := record.text + ("\n\n" if record.roles else " " * apart))
    annotation.extend(all_words := list(record.words or []), words, start)
    longer = replace(
        record,
        text=before + text,
        words=all_words,
        segments=[*record.parts, (start, start + len(text))],
        roles=record.roles and [*record.roles, SPEAKER],
        spans=record.spans + (_spans(text, start, in_chat=bool(record.roles)) if words else []),
    )
    if apart and not any(span.name in (FIRST, SECOND) for span in record.spans):
        longer.spans += longer.segment_spans[: 1 + bool(words)]
    return longer, longer_fed, tokens + more


def _spans(text: str, start: int, *, in_chat: bool) -> list[Span]:
    """The span `generated` and, in a chat, those that an assistant's message with this text gets."""
    spans = [Span(GENERATED, start, start + len(text))]
    if in_chat:
        _, pieces = flatten_message({"role": SPEAKER, "content": text})
        spans.append(Span(SPEAKER, start, start + len(text)))
        spans += [Span(REASONING, start + own.start, start + own.end) for own in pieces if own.kind == REASONING]
    return spans


def _written(tokenizer: Tokenizer, context: list[int], ids: list[int]) -> tuple[str, list[Token], list[Range]]:
    """Generated ids as text, as tokens placed in it, and the places of the pieces of text between its markers.

    <think> and </think> stand in the text, as in a chat from the corpus. Any other marker is left out of it, and
    where one stood between two words, a line break keeps them apart.
    """

    def is_marker(id: int) -> bool:
        return id in tokenizer.special_ids or tokenizer.original.convert_ids_to_tokens(id) in (OPEN, CLOSE)

    text, tokens, pieces = "", list[Token](), list[Range]()
    for are_markers, group in groupby(ids, is_marker):
        own = list(group)
        if are_markers:
            for marker in (tokenizer.special(id, closing=True) for id in own):
                written = marker.form if marker.form in (OPEN, CLOSE) else ""
                tokens.append(replace(marker, start=len(text), end=len(text) + len(written)))
                text += written
        else:
            piece, placed = _decoded(tokenizer, context, own)
            if text[-1:].strip() and piece[:1].strip() and not text.endswith((OPEN, CLOSE)):
                text += "\n"
            tokens += [replace(token, start=len(text) + token.start, end=len(text) + token.end) for token in placed]
            pieces.append((len(text), len(text) + len(piece)))
            text += piece
        context = (context + own)[-CONTEXT:]
    return text, tokens, pieces


def _decoded(tokenizer: Tokenizer, context: list[int], ids: list[int]) -> tuple[str, list[Token]]:
    """Ids that are no markers as text, and as tokens placed in it. Tokens that hold bytes of one character share it."""
    skipped = len(tokenizer.decode(context))
    prefixes = [tokenizer.decode(context + ids[:n])[skipped:] for n in range(len(ids) + 1)]
    text = prefixes[-1]
    settled = [len(os.path.commonprefix([prefix, text])) for prefix in prefixes]  # noqa: RUF071
    tokens = []
    for n, id in enumerate(ids):
        end = min(len(text), settled[n + 1] + (len(prefixes[n + 1]) > settled[n + 1]))
        start = min(settled[n], max(end - 1, 0))
        tokens.append(Token(id, tokenizer.original.convert_ids_to_tokens(id), start, end))
    return text, tokens
