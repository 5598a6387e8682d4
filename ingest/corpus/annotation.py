"""Giving words, and what an annotator knows of them, to records that came without."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from more_itertools import constrained_batches

from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.patterns import Pattern
from attnwh.ingest.corpus.records import Range, Record, Text, Word
from attnwh.ingest.corpus.settings import AnnotatorSettings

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
    return [(text := record.text[start:end], kept(text, record.keep)) for start, end in record.parts]


def extend(words: list[Word], more: list[Word], offset: int) -> None:
    """Append words whose text now starts at `offset`, renumbering their sentences and parents."""
    before, sentences = len(words), words[-1].sentence + 1 if words else 0
    words += [word.moved(offset, sentences, word.parent and word.parent + before) for word in more]


def kept(text: str, patterns: list[str]) -> list[Range]:
    """Where the patterns of --keep match, in order. Of two that overlap, the earlier or else the longer stays."""
    ranges: list[Range] = []
    matches = (match for pattern in patterns for match in _compiled(pattern).find(text))
    for start, end in sorted(matches, key=lambda span: (span[0], -span[1])):
        if text[start:end].strip() and (not ranges or start >= ranges[-1][1]):
            ranges.append((start, end))
    return ranges
