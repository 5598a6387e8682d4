"""Keeping what a stack reads within its limits, of tokens and of positions."""

import re
from bisect import bisect_right
from dataclasses import replace
from itertools import islice

from attnwh.ingest.corpus.records import FACT, ModelText, Record
from attnwh.ingest.encode.align import positions
from attnwh.ingest.encode.feeds import Feed
from attnwh.ingest.encode.settings import POSITIONS_PER_TOKEN, EncodeSettings
from attnwh.models.tokenizer import Frame, Token, Tokenizer
from attnwh.support import Skip


def fitted(record: Record, fed: ModelText, feed: Feed, most: int, to_come: int, settings: EncodeSettings) -> Feed:
    """The feed, cut if need be and allowed, so that with the tokens `to_come` it has at `most` so many."""
    frame, segments = feed.frame, feed.segments
    limit, size = most - to_come, len(frame) + sum(map(len, segments))
    if size > limit:
        if settings.too_long == "skip" or limit < len(frame) + len(segments):
            more = f" and {to_come} to generate" * bool(to_come)
            raise Skip(f"too long: {size} tokens{more}, over {most}; see --too-long, --window and --max-tokens")
        room = limit - len(frame)
        segments = _around_facts(record, fed, segments, room) or _shortened(segments, room)
    if settings.level == "word":
        segments = _within(POSITIONS_PER_TOKEN * most - to_come, fed, frame, segments, settings)
    if not (len(frame) or any(segments)):
        raise Skip("the tokenizer has no token for any of it")
    if segments == feed.segments:
        return feed
    unended = frame if feed.end_id is None else replace(frame, gaps=[frame.gaps[0], []])  # a target that is cut
    return replace(feed, frame=unended, segments=segments, end_id=None)


def is_surely_too_long(record: Record, tokenizer: Tokenizer, limit: int, settings: EncodeSettings) -> bool:
    """Whether a segment's text is over the limit by itself. Unlike `fitted`, this does not need the record's words."""
    if record.roles:  # a chat's template may leave out any part of it
        return False
    most = 2 * limit if settings.feed == "words" else limit  # the words may come to fewer tokens than the text
    return any(_has_more_tokens(record.text[start:end].strip(), most, tokenizer) for start, end in record.parts)


def _has_more_tokens(text: str, most: int, tokenizer: Tokenizer) -> bool:
    """Whether a text has more than so many tokens. Of a very long one, the first words are enough to tell."""
    word_ends = [word.end() for word in islice(re.finditer(r"\S+", text), most + 1)]
    return any(len(tokenizer.split(text, (0, end), markers=True)) > most for end in [*word_ends[-1:], len(text)])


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


def _shortened(segments: list[list[Token]], room: int) -> list[list[Token]]:
    """Cut segments to `room` tokens in all: from the end, and of a pair from the longer first."""
    if len(segments) == 1:
        return [segments[0][:room]]
    first, second = segments
    kept = min(len(first), max(room - len(second), (room + 1) // 2))
    return [first[:kept], second[: room - kept]]
