"""Words by Unicode's default rules (UAX 29), with no annotations."""

from collections.abc import Iterator
from itertools import pairwise

import regex

from attnwh.ingest.corpus import Word
from attnwh.support import Range

BOUNDARY = regex.compile(r"(?w)\b")
GRAPHEME = regex.compile(r"\X")
STOP = regex.compile(r"\p{Sentence_Terminal}")
CLOSING = regex.compile(r"[\p{Sentence_Terminal}\p{Close_Punctuation}\p{Final_Punctuation}\"']")


def words(text: str, keep: list[Range]) -> list[Word]:
    """A text's words. A sentence ends at a blank line, and at a stop that no lower-case word follows."""
    found: list[Word] = []
    sentence, stopped = 0, False
    for start, end in _ranges(text, keep):
        form, gap = text[start:end], text[found[-1].end : start] if found else ""
        if not (stopped and not gap and CLOSING.fullmatch(form)):
            sentence += (stopped and not form[0].islower() and form not in ",;:") or gap.count("\n") > 1
            stopped = STOP.fullmatch(form) is not None
        found.append(Word(form, start, end, sentence))
    return found


def _ranges(text: str, keep: list[Range]) -> Iterator[Range]:
    at = 0
    for start, end in [*keep, (len(text), len(text))]:
        if text[at:start].strip(" "):
            yield from ((at + a, at + b) for a, b in _pieces(text[at:start]))
        if start < end:
            yield start, end
        at = end


def _pieces(text: str) -> Iterator[Range]:
    cuts = {0, len(text), *(match.start() for match in BOUNDARY.finditer(text))}
    if not text.isascii():  # never between a letter and its accent, or inside an emoji
        cuts &= {0, *(match.end() for match in GRAPHEME.finditer(text))}
    for start, end in pairwise(sorted(cuts)):
        for match in regex.finditer(r"[^\s\x1c-\x1f]+", text[start:end]):
            # The `regex` library joins an opening apostrophe to a vowel, as in French. Unicode does not.
            first, last = start + match.start(), start + match.end()
            if last - first > 1 and text[first] in "'’" and text[first + 1].isalpha():
                yield first, (first := first + 1)
            yield first, last
