"""`--sentence-spans`: making a span of each sentence that lies within another span."""

from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

from attnwh.ingest.corpus.records import SENTENCE, Record, Span
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.encode.sources import OF_OUTPUT
from attnwh.support import AttnwhError, Range


def with_sentence_spans(record: Record, within: Collection[str]) -> Record:
    """Add the sentences that the annotator found `within` the spans of some names. Each is cut to its span's words."""
    if not within:
        return record
    sentences: set[Range] = set()
    for span in record.spans:
        if span.name not in within:
            continue
        inside = (word for word in record.words or [] if word.start < span.end and span.start < word.end)
        for _, group in groupby(inside, lambda word: word.sentence):
            words = list(group)
            sentences.add((words[0].start, words[-1].end))
    added = [Span(SENTENCE, start, end, str(number)) for number, (start, end) in enumerate(sorted(sentences))]
    return replace(record, spans=record.spans + added)


def check_names(summary: CorpusSummary, settings: EncodeSettings) -> None:
    """Refuse a --sentence-spans that names none of a corpus's spans, or whose spans would mix with the corpus's."""
    known = set(summary.span_sizes) | (OF_OUTPUT if settings.generate else set())
    for name in settings.sentence_spans:
        if name not in known:
            listed = f"Its spans are {', '.join(sorted(known)[:20])}." if known else "--template makes each field one."
            raise AttnwhError(f"--sentence-spans {name}: {summary.name} has no span of that name. {listed}")
    if settings.sentence_spans and SENTENCE in known:
        raise AttnwhError(
            f"{summary.name} has spans named {SENTENCE!r} already, and --sentence-spans would add to them. "
            "Rename that span or field in the corpus."
        )
