"""Split records that came as plain text into words, with whatever annotations the annotator provides."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from more_itertools import constrained_batches

from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.annotators.patterns import KeepPattern
from attnwh.ingest.corpus.records import Record, TextToAnnotate, Word
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.support import Range

Annotator = Callable[[list[TextToAnnotate]], list[list[Word]]]
BATCH_CHARACTERS = 50_000
BATCH_RECORDS = 1000
_compile_pattern = lru_cache(KeepPattern)


def split_only(texts: list[TextToAnnotate]) -> list[list[Word]]:
    """The annotator of `--annotator none`, which splits words by Unicode's rules."""
    return [unicode.words(text, keep) for text, keep in texts]


@lru_cache(maxsize=2)
def create(name: str, settings: AnnotatorSettings, *, cached_on_disk: bool = True) -> Annotator:
    """Create an annotator. It is cached with its loaded models until `create.cache_clear()`."""
    if name != "stanza":
        return split_only
    from attnwh.ingest.corpus.annotators.stanza import Stanza

    return Stanza(settings) if cached_on_disk else Stanza(settings).annotate


def annotate(
    records: Iterable[Record], annotator: Annotator, target_annotator: Annotator | None = None
) -> Iterator[Record]:
    """Add words to the records that have none. A pair's second segment goes to the `target_annotator`, if given.

    Each segment is annotated separately, so that no sentence or dependency crosses from one to the next.
    """
    for batch in batches(records):
        unannotated = [record for record in batch if record.needs_words]
        _annotate_batch(unannotated, annotator, target_annotator or annotator)
        yield from batch


def batches(records: Iterable[Record]) -> Iterator[tuple[Record, ...]]:
    return constrained_batches(records, BATCH_CHARACTERS, BATCH_RECORDS, lambda each: each.size, strict=False)


def texts_and_targets(records: Iterable[Record]) -> tuple[list[TextToAnnotate], list[TextToAnnotate]]:
    """Return the records' segments, with the second segment of each pair in a list of its own."""
    texts: list[TextToAnnotate] = []
    targets: list[TextToAnnotate] = []
    for record in records:
        segments = segment_texts(record)
        if record.is_pair:
            targets.append(segments.pop())
        texts += segments
    return texts, targets


def _annotate_batch(records: list[Record], annotator: Annotator, target_annotator: Annotator) -> None:
    texts, targets = texts_and_targets(records)
    text_words = iter(annotator(texts) if texts else [])
    target_words = iter(target_annotator(targets) if targets else [])
    for record in records:
        record.words = []
        for number, (start, _) in enumerate(record.parts):
            words = next(target_words if record.is_pair and number == 1 else text_words)
            if not (words or record.roles or record.files):
                record.skip = "empty text"
            extend(record.words, words, start)


def segment_texts(record: Record) -> list[TextToAnnotate]:
    """Prepare a record's segments for an annotator. A word must end wherever a field of --template starts or ends."""
    edges = [edge for span in record.spans if span.name in record.template_fields for edge in (span.start, span.end)]
    edges += [file.start for file in record.files]
    segments = ((start, record.text[start:end]) for start, end in record.parts)
    return [(text, kept_ranges(text, record.keep, [edge - start for edge in edges])) for start, text in segments]


def extend(words: list[Word], more: list[Word], offset: int) -> None:
    """Append words whose text now starts at `offset`, renumbering their sentences and parents."""
    words_before = len(words)
    sentences_before = words[-1].sentence + 1 if words else 0
    for word in more:
        parent = word.parent + words_before if word.parent else word.parent
        words.append(word.shifted(offset, sentences_before, parent))


def kept_ranges(text: str, patterns: list[str], edges: Iterable[int] = ()) -> list[Range]:
    """List the ranges that must be one word each, which are the matches of the --keep `patterns`.

    Each of the `edges` forces a word boundary. It splits a match, and is listed as an empty range.
    """
    cuts = sorted({at for at in edges if 0 < at < len(text) and not (text[at - 1].isspace() or text[at].isspace())})
    matches = [match for pattern in patterns for match in _compile_pattern(pattern).find(text)]
    matches.sort(key=lambda match: (match[0], -match[1]))  # where two overlap, the earlier wins, and then the longer
    ranges: list[Range] = []
    for start, end in matches:
        if text[start:end].strip() and (not ranges or start >= ranges[-1][1]):
            cuts_inside = cuts[bisect_right(cuts, start) : bisect_left(cuts, end)]
            ranges += pairwise([start, *cuts_inside, end])
    return sorted(ranges + [(at, at) for at in cuts])
