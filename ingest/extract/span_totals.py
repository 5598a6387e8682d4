"""The rows of `span_totals`: attention between a sequence's spans, gathered tile by tile."""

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

MOST_NAMES = 64  # in a sequence. With more, as when each word has its own, the totals are left to the weights
TOTAL = np.dtype([("attention", np.float32), ("lookback", np.float32)])


class Spans:
    """One sequence's spans by their positions. Those of one name count together, and each also alone."""

    def __init__(self, item: Encoded) -> None:
        covered = zip(item.record.spans, span_positions(item.record.spans, item.words), strict=True)
        self.singles = {(span.name, span.start, span.end): idx for span, idx in covered if len(idx)}
        self.names = list(dict.fromkeys(name for name, _, _ in self.singles))
        if len(self.names) > MOST_NAMES:
            self.names = []
        self.member = np.zeros((item.alignment.length, len(self.names)), np.float32)
        for (name, _, _), idx in self.singles.items() if self.names else ():
            self.member[idx, self.names.index(name)] = 1
        self.sources, first_row = item.sources, item.alignment.first_row
        self.within = self.member[self.sources]  # [source, name]
        kept, rows = self.within.sum(0), self.member[first_row:].sum(0)
        self.attending = np.flatnonzero(kept * (item.cuts_spans | (kept == rows)))
        self.crosses = first_row > 0
        self.singles = {key: idx for key, idx in self.singles.items() if not self.crosses or idx.min() < first_row}
        self.attended = [at for at, name in enumerate(self.names) if any(key[0] == name for key in self.singles)]
        self.attending = self.attending if self.singles else self.attending[:0]
        # On a device, the positions of each attended name, and then of each single span.
        every = [*(np.flatnonzero(self.member[:, at]) for at in self.attended), *self.singles.values()]
        cells = [Cells(np.full(len(idx), n), idx, np.ones(len(idx), np.float32)) for n, idx in enumerate(every)]
        self.targets = cache(partial(Bags.of, cells, len(cells)))

    @property
    def keys(self) -> list[Row]:
        targets = [*((self.names[at], None, None) for at in self.attended), *self.singles]
        return [
            {"src_span": self.names[source], "dst_span": name, "dst_start": start, "dst_end": end}
            for source in self.attending
            for name, start, end in targets
        ]


class SpanTotals:
    """One layer's totals for one sequence."""

    def __init__(self, spans: Spans, heads: int, device: torch.device) -> None:
        self.spans, self.member = spans, torch.from_numpy(spans.member).to(device)
        self.within = torch.from_numpy(spans.within).to(device)
        self.to_name = self.member.new_zeros(heads, *self.within.shape)
        self.from_name = self.member.new_zeros(heads, *self.member.T.shape)  # [head, name, position]

    def add(self, tile: Tile, pooled: Tensor) -> None:
        """`pooled` is this sequence's [head, row, column], with any padding."""
        within, member = self.within[tile.rows], self.member[tile.columns]
        pooled = pooled[:, : len(within), : len(member)]
        self.to_name[:, tile.rows] = pooled @ member
        self.from_name[:, :, tile.columns] += within.T @ pooled

    def records(self, first: Tensor, last: Tensor) -> NDArray[Any]:
        """[head, key], given the first and last position that each source sees."""
        spans = self.spans
        sums = spans.targets(self.member.device).sums(self.from_name.permute(2, 0, 1)).permute(1, 2, 0)
        found = np.full(sums.shape, np.nan, TOTAL)
        found["attention"] = sums.cpu().numpy() / spans.within.sum(0).clip(1)[:, None]
        if not spans.crosses:
            found["lookback"][:, spans.attending, : len(spans.names)] = self._lookback(first, last).cpu().numpy()
        return found[:, spans.attending].reshape(len(found), -1)

    def _lookback(self, first: Tensor, last: Tensor) -> Tensor:
        """[head, attending name, name]"""
        before, ratios = torch.cat([self.member[:1] * 0, self.member.cumsum(0)]), []
        visible = (before[last + 1] - before[first])[: len(self.within)]  # of each name's positions, to each source
        for name in self.spans.attending:
            rows = self.within[:, name] > 0
            target = self.to_name[:, rows] / self.member.sum(0)
            own = (self.to_name[:, rows, name] / visible[rows, name])[..., None]
            ratios.append((target / (target + own)).nanmean(1))
        return torch.stack(ratios, 1)
