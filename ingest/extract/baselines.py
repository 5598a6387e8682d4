"""A head that is even over the positions it may see: the rows of `uniform_measures` and `stored_sights`."""

from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from attnwh.ingest.extract import measures
from attnwh.ingest.extract.layout import NONE, Layout, Positions
from attnwh.models.tap.blocks import Visibility
from attnwh.schema import Part, tables


class Baselines:
    """There is one for each window that a stored layer has, and one for no window."""

    def __init__(self, positions: dict[int, Positions], sights: set[Visibility]) -> None:
        self.positions, self.used = positions, sights
        self.sights = sorted(
            sights | {Visibility(next(iter(sights)).causal)}, key=lambda visibility: visibility.window or 0
        )
        self.found: dict[tuple[Visibility, int], NDArray[Any]] = {}

    def add(self, layout: Layout, loops: ModuleType) -> None:
        for visibility in self.used:
            for seq, summary in zip(layout.batch.seqs, measures.uniform(layout, visibility, loops), strict=True):
                self.found[visibility, seq] = summary[0]

    def write(self, part: Part) -> None:
        part.write(
            tables.UNIFORM_MEASURES,
            [self._summaries(visibility) for visibility in self.sights if visibility in self.used],
        )
        if len(self.sights) > 1 or any(len(own.idx) < own.length for own in self.positions.values()):
            part.write(tables.STORED_SIGHTS, map(self._sights, self.sights))

    def _summaries(self, visibility: Visibility) -> pa.Table:
        summaries = np.concatenate([self.found[visibility, seq] for seq in self.positions])
        window = pa.repeat(pa.scalar(visibility.window, pa.int32()), len(summaries))
        return pa.table({"window_tokens": window, "seq": list(self.positions), **measures.columns(summaries)})

    def _sights(self, visibility: Visibility) -> pa.Table:
        rows = []
        for seq, own in self.positions.items():
            first, last = np.full((2, own.length), NONE)
            first[own.idx], last[own.idx] = own.seen(visibility)
            keys = visibility.window or NONE, seq, np.arange(own.length), len(own.idx)
            rows.append(np.stack(np.broadcast_arrays(*keys, first, last, np.arange(own.length) < own.columns)))
        columns = [pa.array(column, mask=column == NONE) for column in np.concatenate(rows, axis=1)]
        return pa.table(columns, tables.STORED_SIGHTS.schema.names)
