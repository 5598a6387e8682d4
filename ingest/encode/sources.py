"""Choosing the positions whose attention rows are kept, for `--from-span` and `--from-last`."""

from typing import NamedTuple

import numpy as np

from attnwh.ingest.corpus.messages import REASONING
from attnwh.ingest.corpus.records import GENERATED, SPEAKER, Span
from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.support import Ints, Row, Skip

OF_OUTPUT = {GENERATED, SPEAKER, REASONING}  # the names of the spans that --generate can add


class SpanKey(NamedTuple):
    """What tells one span of a sequence from the others: its characters, or else its number among the regions."""

    name: str
    start: int | None
    end: int | None
    region: int | None


def span_positions(spans: list[Span], regions: list[Row], words: list[Row]) -> dict[SpanKey, Ints]:
    """Give each span and region the positions that it covers, as the view `span_words` does."""
    placed = [row for row in words if row["idx"] is not None and "char_start" in row]
    idx, starts, ends = (np.array([row[key] for row in placed], int) for key in ("idx", "char_start", "char_end"))
    of_text = {SpanKey(s.name, s.start, s.end, None): idx[(starts < s.end) & (s.start < ends)] for s in spans}
    return of_text | {SpanKey(row["name"], None, None, row["region"]): row["positions"] for row in regions}


def chosen_sources(
    spans: list[Span],
    regions: list[Row],
    words: list[Row],
    alignment: Alignment,
    causal: bool,
    settings: EncodeSettings,
) -> Ints:
    """Return the positions whose rows are kept, in order. Raise `Skip` if there are none.

    `causal` says whether a token is produced by the row before its own.
    """
    length, first = alignment.length, alignment.first_row
    if not settings.chooses_rows:
        return np.arange(first, length)
    kept = np.arange(length) >= length - (settings.from_last or 0)
    spans = [span for span in spans if span.name in settings.from_span]
    regions = [row for row in regions if row["name"] in settings.from_span]
    for idx in span_positions(spans, regions, words).values():
        kept[idx] = True
        if causal and len(idx):  # the position before a span is the one that produces its first token
            kept[max(0, idx.min() - 1)] = True
    wants_output = settings.generate and OF_OUTPUT.intersection(settings.from_span)
    if wants_output and not any(row["generated"] and not row["special"] for row in words):
        # An empty output has no span. Like any other output, it keeps the row that produced its first token.
        of_prompt = max(row["idx"] for row in words if row["idx"] is not None and not row["generated"])
        kept[of_prompt if causal else of_prompt + 1] = True
    kept[:first] = False
    if not kept.any():
        names = " or ".join(settings.from_span)
        if spans or regions:
            side = " of the target" if alignment.source_tokens else ""
            positions = "word" if spans else "patch or frame"
            raise Skip(f"its span named {names} was truncated away, or covers no {positions}{side}")
        raise Skip(f"it has no span named {names}")
    return np.flatnonzero(kept)
