"""Computes the rows of `span_totals`, the attention between a sequence's spans, tile by tile."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.encode.sources import span_positions
from attnwh.ingest.extract.layout import Tile
from attnwh.ingest.extract.pooling import Bags, Cells
from attnwh.support import Row

# A sequence with more span names than this, as when each word has its own, gets no stored totals. The views then
# compute them from the stored weights.
MOST_NAMES = 64
TOTAL = np.dtype([("attention", np.float32), ("lookback", np.float32)])


class Spans:
    """The positions that one sequence's spans cover.

    The spans that share a name attend together. They are attended to both together and one by one.
    """

    def __init__(self, item: Encoded) -> None:
        covered = zip(item.record.spans, span_positions(item.record.spans, item.words), strict=True)
        singles = {(span.name, span.start, span.end): idx for span, idx in covered if len(idx)}
        self.names = list(dict.fromkeys(name for name, _, _ in singles))
        if len(self.names) > MOST_NAMES:
            self.names, singles = [], {}
        # 1 where a position, or a source, lies in a span of that name.
        self.by_position = np.zeros((item.alignment.length, len(self.names)), np.float32)
        for (name, _, _), idx in singles.items():
            self.by_position[idx, self.names.index(name)] = 1
        self.by_source = self.by_position[item.sources]

        # In cross-attention, the positions before `first_row` are attended to, and the others attend.
        first_row = item.alignment.first_row
        self.is_cross_attention = first_row > 0
        if self.is_cross_attention:
            singles = {key: idx for key, idx in singles.items() if idx.min() < first_row}
        self.singles = singles

        # `attended` and `attending` are indices into `names`. A name attends if all its rows are kept, or, where
        # `cuts_spans` allows it, if some are.
        self.attended = [at for at, name in enumerate(self.names) if any(key[0] == name for key in singles)]
        kept_rows, all_rows = self.by_source.sum(0), self.by_position[first_row:].sum(0)
        attends = (kept_rows > 0) & (item.cuts_spans | (kept_rows == all_rows))
        self.attending = np.flatnonzero(attends & bool(singles))

        # `targets(device)` has a bag of positions for each attended name, and then for each single span.
        targets = [*(np.flatnonzero(self.by_position[:, at]) for at in self.attended), *singles.values()]
        cells = [Cells(np.full(len(idx), n), idx, np.ones(len(idx), np.float32)) for n, idx in enumerate(targets)]
        self.targets = cache(partial(Bags.of, cells, len(cells)))

    @property
    def keys(self) -> list[Row]:
        """The key columns of the sequence's rows of `span_totals`, in the order of `SpanTotals.records`."""
        targets = [*((self.names[at], None, None) for at in self.attended), *self.singles]
        return [
            {"src_span": self.names[source], "dst_span": name, "dst_start": start, "dst_end": end}
            for source in self.attending
            for name, start, end in targets
        ]


class SpanTotals:
    """Accumulates one layer's totals for one sequence."""

    def __init__(self, spans: Spans, heads: int, device: torch.device) -> None:
        self.spans = spans
        self.by_position = torch.from_numpy(spans.by_position).to(device)
        self.by_source = torch.from_numpy(spans.by_source).to(device)
        self.to_name = self.by_position.new_zeros(heads, *self.by_source.shape)  # [head, source, name]
        self.from_name = self.by_position.new_zeros(heads, *self.by_position.T.shape)  # [head, name, position]

    def add(self, tile: Tile, pooled: Tensor) -> None:
        """`pooled` has this sequence's weights in the tile, as [head, row, column], and may include padding."""
        rows, columns = self.by_source[tile.rows], self.by_position[tile.columns]
        pooled = pooled[:, : len(rows), : len(columns)]
        self.to_name[:, tile.rows] = pooled @ columns
        self.from_name[:, :, tile.columns] += rows.T @ pooled

    def records(self, first: Tensor, last: Tensor) -> NDArray[Any]:
        """The totals as [head, key]. `first` and `last` are the first and last position that each source sees."""
        spans = self.spans
        sums = spans.targets(self.by_position.device).sums(self.from_name.permute(2, 0, 1)).permute(1, 2, 0)
        totals = np.full(sums.shape, np.nan, TOTAL)  # [head, name, target]
        totals["attention"] = sums.cpu().numpy() / spans.by_source.sum(0).clip(1)[:, None]
        if not spans.is_cross_attention:
            totals["lookback"][:, spans.attending, : len(spans.names)] = self._lookback(first, last).cpu().numpy()
        return totals[:, spans.attending].reshape(len(totals), -1)

    def _lookback(self, first: Tensor, last: Tensor) -> Tensor:
        """The lookback ratio (Chuang et al. 2024) from each attending name to every name: [head, attending, name]."""
        count_before = torch.cat([self.by_position[:1] * 0, self.by_position.cumsum(0)])
        # How many of each name's positions each source sees.
        visible = (count_before[last + 1] - count_before[first])[: len(self.by_source)]
        ratios = []
        for name in self.spans.attending:
            rows = self.by_source[:, name] > 0
            mean_on_target = self.to_name[:, rows] / self.by_position.sum(0)
            mean_on_itself = (self.to_name[:, rows, name] / visible[rows, name])[..., None]
            ratios.append((mean_on_target / (mean_on_target + mean_on_itself)).nanmean(1))
        return torch.stack(ratios, 1)
