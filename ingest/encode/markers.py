"""Special tokens that stand within a text: those that a chat template writes and, with --markers, a corpus's own."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile

from more_itertools import flatten, split_into

from attnwh.ingest.corpus.messages import CLOSE, OPEN
from attnwh.ingest.corpus.records import ModelText
from attnwh.models.tokenizer import Frame, Token, Tokenizer
from attnwh.support import Range, counted_as, note


def split(
    fed: ModelText, parts: list[Range], tokenizer: Tokenizer, *, quoted: bool
) -> tuple[ModelText, list[list[Token]]]:
    """The tokens of each part. Markers are special, as is every token outside the stretches that have words.

    A marker within such a stretch stays text, unless `quoted` ones count too. Then its words have no token.
    """
    spoken = fed.spoken

    def marked(token: Token) -> list[Token]:
        tag = token.form in (OPEN, CLOSE)  # a marker, though tokenizers seldom call it special
        if not tag and (token.id not in tokenizer.special_ids or token.id == tokenizer.unknown_id):
            return [token]
        if quoted or tag or not _holds(spoken, (token.start, token.end)):
            return [replace(tokenizer.special(token.id), start=token.start, end=token.end)]
        return tokenizer.split(fed.text, (token.start, token.end))

    segments = [list(flatten(map(marked, tokenizer.split(fed.text, part, markers=True)))) for part in parts]
    ranges, stretches, tokens = set_apart(fed.ranges, spoken, list(flatten(segments)), "template")
    return replace(fed, ranges=ranges, stretches=stretches), list(split_into(tokens, map(len, segments)))


def set_apart(
    ranges: list[Range], spoken: list[Range], tokens: list[Token], name: str
) -> tuple[list[Range], list[Range], list[Token]]:
    """Cut the `spoken` stretches of a text at the markers among its tokens, so that no word reaches across one.

    Gives the words' `ranges`, empty for those that spell a marker; the stretches that still have words; and the
    tokens, of which those outside such a stretch are now special, with this `name`.
    """
    markers = [(token.start, token.end) for token in tokens if token.special and token.start < token.end]
    ranges = [(word[0], word[0]) if _holds(markers, word) else word for word in ranges]
    words = sorted(word for word in ranges if word[0] < word[1])
    stretches = [stretch for stretch in _without(spoken, markers) if _overlapping(words, stretch)]

    def classified(token: Token) -> Token:
        if stretch := _overlapping(stretches, (token.start, max(token.end, token.start + 1))):
            return token if token.special else replace(token, start=max(token.start, stretch[0]))
        return replace(token, special=token.special or name)

    return ranges, stretches, list(map(classified, tokens))


def _overlapping(ranges: list[Range], other: Range) -> Range | None:
    """The first of some ordered ranges that overlaps another."""
    at = bisect_right(ranges, other[0], key=lambda each: each[1])
    return ranges[at] if at < len(ranges) and ranges[at][0] < other[1] else None


def _holds(ranges: list[Range], other: Range) -> bool:
    found = _overlapping(ranges, other)
    return found is not None and found[0] <= other[0] and other[1] <= found[1]


def _without(ranges: list[Range], holes: list[Range]) -> Iterable[Range]:
    for start, end in ranges:
        while start < end and (hole := _overlapping(holes, (start, end))):
            yield from [(start, hole[0])] if start < hole[0] else []
            start = hole[1]
        yield from [(start, end)] if start < end else []


def undoubled(frame: Frame, segments: list[list[Token]]) -> list[list[Token]]:
    """The segments without the markers at their edges that the frame has there too."""

    def trimmed(tokens: list[Token], gap: list[Token]) -> list[Token]:
        edge = dropwhile(lambda token: token.special and token.id in {own.id for own in gap}, tokens[: len(gap)])
        return [*edge, *tokens[len(gap) :]]

    rounds = zip(frame.gaps, segments, frame.gaps[1:], strict=False)
    return [trimmed(trimmed(tokens, before)[::-1], after)[::-1] for before, tokens, after in rounds]


def note_unused(texts: Iterable[str], tokenizer: Tokenizer) -> None:
    """Say so if a corpus has the model's markers, which without --markers are spelt out."""
    if found := [match[0] for match in map(tokenizer.marker_pattern.search, texts) if match]:
        note(
            f"{found[0]} or another of the model's special tokens is in {counted_as(len(found), 'sequence')}, "
            "and is spelt out as text. Give --markers to have them be those tokens."
        )
