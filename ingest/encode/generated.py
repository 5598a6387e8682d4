"""Adding what `--generate` produced to its record, as one more segment with its own words and spans.

The generated tokens are kept as they are. The text is not tokenised again.
"""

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


def append(
    record: Record,
    fed: ModelText,
    tokens: list[Token],
    ids: list[int],
    tokenizer: Tokenizer,
    annotator: annotation.Annotator,
    *,
    is_target: bool,
) -> tuple[Record, ModelText, list[Token]]:
    """Append the generated `ids` to a record, its model text and its tokens.

    A decoder's target is set apart from the source by a space.
    """
    fed = replace(fed, text=fed.text + " " if is_target else fed.text)
    text, new_tokens, pieces = _decode_with_markers(tokenizer, [token.id for token in tokens[-CONTEXT:]], ids)
    patterns = [pattern for pattern in record.keep if pattern != AS_SPACED]
    edges = [edge for piece in pieces for edge in piece]
    (words,) = annotator([(text, annotation.kept_ranges(text, patterns, edges))])
    end = len(fed.text)
    new_tokens = [replace(token, start=end + token.start, end=end + token.end, generated=True) for token in new_tokens]
    ranges, stretches = [(end + word.start, end + word.end) for word in words], [(end + a, end + b) for a, b in pieces]
    ranges, stretches, new_tokens = markers.cut_at_markers(ranges, stretches, new_tokens, "space")
    part = (end, end + len(text))
    longer_fed = ModelText(fed.text + text, fed.ranges + ranges, [*fed.parts, part], [*fed.spoken, *stretches])

    separator = "\n\n" if record.roles else " " if is_target else ""
    before = record.text + separator
    start = len(before)
    all_words = list(record.words or [])
    annotation.extend(all_words, words, start)
    longer = replace(
        record,
        text=before + text,
        words=all_words,
        segments=[*record.parts, (start, start + len(text))],
        roles=record.roles and [*record.roles, SPEAKER],
        spans=record.spans + (_spans(text, start, in_chat=bool(record.roles)) if words else []),
    )
    if is_target and not any(span.name in (FIRST, SECOND) for span in record.spans):
        longer.spans += longer.segment_spans[: 1 + bool(words)]
    return longer, longer_fed, tokens + new_tokens


def _spans(text: str, start: int, *, in_chat: bool) -> list[Span]:
    """Make the span `generated` and, in a chat, the spans that an assistant's message with this text would get."""
    spans = [Span(GENERATED, start, start + len(text))]
    if in_chat:
        _, pieces = flatten_message({"role": SPEAKER, "content": text})
        spans.append(Span(SPEAKER, start, start + len(text)))
        spans += [Span(REASONING, start + each.start, start + each.end) for each in pieces if each.kind == REASONING]
    return spans


def _decode_with_markers(
    tokenizer: Tokenizer, context: list[int], ids: list[int]
) -> tuple[str, list[Token], list[Range]]:
    """Decode generated ids. Return the text, the tokens placed in it, and the ranges of text between its markers.

    <think> and </think> appear in the text, as they do in a chat from the corpus. Any other marker is left out of the
    text, and where one stood between two words, a line break keeps them apart.
    """

    def is_marker(id: int) -> bool:
        return id in tokenizer.special_ids or tokenizer.original.convert_ids_to_tokens(id) in (OPEN, CLOSE)

    text, tokens, pieces = "", list[Token](), list[Range]()
    for are_markers, group in groupby(ids, is_marker):
        group_ids = list(group)
        if are_markers:
            for marker in (tokenizer.special(id, closing=True) for id in group_ids):
                written = marker.form if marker.form in (OPEN, CLOSE) else ""
                tokens.append(replace(marker, start=len(text), end=len(text) + len(written)))
                text += written
        else:
            piece, placed = _decode(tokenizer, context, group_ids)
            if text[-1:].strip() and piece[:1].strip() and not text.endswith((OPEN, CLOSE)):
                text += "\n"
            tokens += [replace(token, start=len(text) + token.start, end=len(text) + token.end) for token in placed]
            pieces.append((len(text), len(text) + len(piece)))
            text += piece
        context = (context + group_ids)[-CONTEXT:]
    return text, tokens, pieces


def _decode(tokenizer: Tokenizer, context: list[int], ids: list[int]) -> tuple[str, list[Token]]:
    """Decode ordinary tokens, and place them in their text. Tokens that hold bytes of one character share it."""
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
