"""Giving words, and what an annotator knows of them, to records that came without."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import regex
from more_itertools import constrained_batches

from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.records import Range, Record, Text, Word
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.support import AttnwhError

Annotator = Callable[[list[Text]], list[list[Word]]]
BATCH_CHARACTERS = 50_000
BATCH_RECORDS = 1000
MAX_REPEATS = 10**6  # `regex` writes a counted repeat out, so nested ones can fill the memory


def split_only(texts: list[Text]) -> list[list[Word]]:
    return [unicode.words(*text) for text in texts]


@lru_cache(maxsize=1)
def create(name: str, settings: AnnotatorSettings) -> Annotator:
    """An annotator. It is kept, with the models that it has loaded, until the cache is cleared."""
    if name != "stanza":
        return split_only
    from attnwh.ingest.corpus.annotators.stanza import Stanza

    return Stanza(settings)


def annotate(records: Iterable[Record], annotator: Annotator) -> Iterator[Record]:
    """Give words to the records that have none, a segment at a time, so that no sentence or arc crosses segments."""
    for batch in constrained_batches(records, BATCH_CHARACTERS, BATCH_RECORDS, lambda r: len(r.text), strict=False):
        bare = [record for record in batch if record.words is None and not record.skip]
        found = iter(annotator([text for record in bare for text in texts(record)]) if bare else [])
        for record in bare:
            record.words = []
            for start, _ in record.parts:
                if not (words := next(found)) and not record.roles:
                    record.skip = "empty text"
                extend(record.words, words, start)
        yield from batch


def texts(record: Record) -> list[Text]:
    return [(text := record.text[start:end], kept(text, record.keep)) for start, end in record.parts]


def extend(words: list[Word], more: list[Word], offset: int) -> None:
    """Append words whose text now starts at `offset`, renumbering their sentences and parents."""
    before, sentences = len(words), words[-1].sentence + 1 if words else 0
    words += [word.moved(offset, sentences, word.parent and word.parent + before) for word in more]


def kept(text: str, patterns: list[str]) -> list[Range]:
    """Where the patterns of --keep match, in order. Of two that overlap, the earlier or else the longer stays."""
    ranges: list[Range] = []
    matches = (match.span() for pattern in patterns for match in _matches(pattern, text))
    for start, end in sorted(matches, key=lambda span: (span[0], -span[1])):
        if text[start:end].strip() and (not ranges or start >= ranges[-1][1]):
            ranges.append((start, end))
    return ranges


def _matches(pattern: str, text: str) -> Iterator[regex.Match]:
    seconds = 1 + len(text) / 100_000
    try:
        yield from _compiled(pattern).finditer(text, timeout=seconds)
    except (TimeoutError, MemoryError):
        raise AttnwhError(
            f"--keep {pattern} took over {seconds:.0f} s on the text {text[:40]!r}. "
            "Write it so that there is one way to match, without a repeat inside a repeat."
        ) from None


@lru_cache
def _compiled(pattern: str) -> regex.Pattern:
    groups, singles = (
        [int(count[:9]) for count in regex.findall(before + r"\{\s*0*([1-9][0-9]*)", pattern)]
        for before in (r"\)", r"(?<!\))")
    )
    if math.prod(groups) * max(singles, default=1) > MAX_REPEATS:
        raise AttnwhError(f"--keep {pattern}: its counts multiply to over {MAX_REPEATS:,}. Use + or * instead.")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise AttnwhError(f"--keep {pattern} is not a regular expression ({error}).") from None
