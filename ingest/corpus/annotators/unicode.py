"""Split text into words by Unicode's default rules (UAX 29), without annotations."""

from collections.abc import Iterator
from itertools import pairwise

import regex

from attnwh.ingest.corpus import Word
from attnwh.support import Range

BOUNDARY = regex.compile(r"(?w)\b")
GRAPHEME = regex.compile(r"\X")
NOT_SPACE = regex.compile(r"[^\s\x1c-\x1f]+")
STOP = regex.compile(r"\p{Sentence_Terminal}")
CLOSING = regex.compile(r"[\p{Sentence_Terminal}\p{Close_Punctuation}\p{Final_Punctuation}\"']")


def words(text: str, keep: list[Range]) -> list[Word]:
    """Split a text into words. Each range in `keep` is one word.

    A sentence ends at a blank line, and at a full stop or the like, unless a lower-case word follows.
    """
    found: list[Word] = []
    sentence, after_stop = 0, False
    for start, end in _word_ranges(text, keep):
        form = text[start:end]
        gap = text[found[-1].end : start] if found else ""
        closes_sentence = after_stop and not gap and CLOSING.fullmatch(form)  # such as the quote in `."`
        if not closes_sentence:
            if (after_stop and not form[0].islower() and form not in ",;:") or gap.count("\n") > 1:
                sentence += 1
            after_stop = STOP.fullmatch(form) is not None
        found.append(Word(form, start, end, sentence))
    return found


def _word_ranges(text: str, keep: list[Range]) -> Iterator[Range]:
    at = 0
    for keep_start, keep_end in [*keep, (len(text), len(text))]:
        before = text[at:keep_start]
        if before.strip(" "):
            yield from ((at + start, at + end) for start, end in _split(before))
        if keep_start < keep_end:
            yield keep_start, keep_end
        at = keep_end


def _split(text: str) -> Iterator[Range]:
    cuts = {0, len(text), *(match.start() for match in BOUNDARY.finditer(text))}
    if not text.isascii():  # never cut between a letter and its accent, or inside an emoji
        cuts &= {0, *(match.end() for match in GRAPHEME.finditer(text))}
    for cut, next_cut in pairwise(sorted(cuts)):
        for match in NOT_SPACE.finditer(text, cut, next_cut):
            start, end = match.span()
            # The `regex` library joins an opening apostrophe to a vowel, as in French. Unicode does not.
            if end - start > 1 and text[start] in "'’" and text[start + 1].isalpha():
                yield start, start + 1
                start += 1
            yield start, end
