"""Giving words, and what an annotator knows of them, to records that came without."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from more_itertools import constrained_batches

from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.patterns import Pattern
from attnwh.ingest.corpus.records import Record, Text, Word
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.support import Range

Annotator = Callable[[list[Text]], list[list[Word]]]
BATCH_CHARACTERS = 50_000
BATCH_RECORDS = 1000
_compiled = lru_cache(Pattern)


def split_only(texts: list[Text]) -> list[list[Word]]:
    return [unicode.words(*text) for text in texts]


@lru_cache(maxsize=2)
def create(name: str, settings: AnnotatorSettings) -> Annotator:
    """An annotator. It is kept, with the models that it has loaded, until the cache is cleared."""
    if name != "stanza":
        return split_only
    from attnwh.ingest.corpus.annotators.stanza import Stanza

    return Stanza(settings)


def annotate(records: Iterable[Record], annotator: Annotator, of_targets: Annotator | None = None) -> Iterator[Record]:
    """Give words to the records that have none, a segment at a time, so that no sentence or arc crosses segments.

    A pair's second segment goes to the annotator `of_targets`, if there is one.
    """
    for batch in constrained_batches(records, BATCH_CHARACTERS, BATCH_RECORDS, lambda r: len(r.text), strict=False):
        bare = [record for record in batch if record.words is None and not record.skip]
        sides: tuple[list[Text], list[Text]] = [], []
        for record in bare:
            for number, text in enumerate(texts(record)):
                sides[record.is_pair and number].append(text)
        found = [
            iter(each(own) if own else [])
            for each, own in zip((annotator, of_targets or annotator), sides, strict=True)
        ]
        for record in bare:
            record.words = []
            for number, (start, _) in enumerate(record.parts):
                if not (words := next(found[record.is_pair and number])) and not record.roles:
                    record.skip = "empty text"
                extend(record.words, words, start)
        yield from batch


def texts(record: Record) -> list[Text]:
    """A record's segments, each with what must stay one word and where a word must end."""
    edges = [edge for span in record.spans if span.name in record.template_fields for edge in (span.start, span.end)]
    segments = ((start, record.text[start:end]) for start, end in record.parts)
    return [(text, kept_ranges(text, record.keep, [edge - start for edge in edges])) for start, text in segments]


def extend(words: list[Word], more: list[Word], offset: int) -> None:
    """Append words whose text now starts at `offset`, renumbering their sentences and parents."""
    before, sentences = len(words), words[-1].sentence + 1 if words else 0
    words += [word.moved(offset, sentences, word.parent and word.parent + before) for word in more]


def kept_ranges(text: str, patterns: list[str], edges: Iterable[int] = ()) -> list[Range]:
    """Where the patterns of --keep match, in order, and an empty range at each of the `edges` where a word must end."""
    cuts = sorted({at for at in edges if 0 < at < len(text) and not (text[at - 1].isspace() or text[at].isspace())})
    matches = [match for pattern in patterns for match in _compiled(pattern).find(text)]
    ranges: list[Range] = []
    for start, end in sorted(matches, key=lambda span: (span[0], -span[1])):  # of two, the earlier or else the longer
        if text[start:end].strip() and (not ranges or start >= ranges[-1][1]):
            inside = cuts[bisect_right(cuts, start) : bisect_left(cuts, end)]
            ranges += pairwise([start, *inside, end])
    return sorted(ranges + [(at, at) for at in cuts])
