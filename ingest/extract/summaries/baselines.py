"""The baselines that heads are compared with: the tables `uniform_measures` and `stored_sights`.

The baseline is a uniform head, which gives equal weight to every position that it may see.
"""

from dataclasses import replace
from types import ModuleType

import numpy as np
import pyarrow as pa

from attnwh.ingest.extract.layout import NONE, Layout, Positions
from attnwh.ingest.extract.spool import Spool
from attnwh.ingest.extract.summaries import measures
from attnwh.models.tap.blocks import Visibility
from attnwh.schema import TableWriter, tables


class Baselines:
    """Collects a shard's baselines, one for each different visibility among the stored layers."""

    def __init__(self, positions: dict[int, Positions], of_layers: set[Visibility], spool: Spool) -> None:
        self.positions, self.of_layers, self.spool = positions, of_layers, spool
        # `stored_sights` also has rows for no window, even if every layer has one.
        no_window = replace(next(iter(of_layers)), window=None, chunked=False)
        self.visibilities = sorted(of_layers | {no_window}, key=lambda visibility: visibility.window or 0)

    def add(self, layout: Layout, kernels: ModuleType) -> None:
        for visibility in self.of_layers:
            summaries = measures.uniform_summaries(layout, visibility, kernels)
            self.spool.put(visibility, summaries, measures.SUMMARY_TYPE, layout.seqs, 1)

    def write(self, part: TableWriter) -> None:
        in_use = [visibility for visibility in self.visibilities if visibility in self.of_layers]
        part.write(tables.UNIFORM_MEASURES, [self._uniform_measures(visibility) for visibility in in_use])
        # With no window and every row kept, the views work out what each position sees by themselves.
        has_window = len(self.visibilities) > 1
        lacks_rows = any(len(sequence.idx) < sequence.length for sequence in self.positions.values())
        if has_window or lacks_rows or self.visibilities[0].ends_by_token:
            part.write(tables.STORED_SIGHTS, map(self._visible_ranges, self.visibilities))

    def _uniform_measures(self, visibility: Visibility) -> pa.Table:
        summaries = np.concatenate([records[0] for _, _, records in self.spool.read_chunks(visibility, [0])])
        # A sound's padding stands for many frames, and draws the weight of them all by chance.
        padding = np.array([sequence.padding_share for sequence in self.positions.values()])
        summaries["sink"] = np.where(padding > 0, padding, summaries["sink"])
        window = pa.repeat(pa.scalar(visibility.window, pa.int32()), len(summaries))
        return pa.table({"window_tokens": window, "seq": list(self.positions), **measures.arrow_columns(summaries)})

    def _visible_ranges(self, visibility: Visibility) -> pa.Table:
        """The rows of `stored_sights` for one visibility: the first and last position that each position may see."""
        by_sequence = []
        for seq, sequence in self.positions.items():
            first, last = np.full((2, sequence.length), NONE)
            first[sequence.idx], last[sequence.idx] = sequence.visible_range(visibility)
            idx = np.arange(sequence.length)
            values = visibility.window or NONE, seq, idx, len(sequence.idx), first, last, idx < sequence.columns
            by_sequence.append(np.stack(np.broadcast_arrays(*values)))
        columns = [pa.array(column, mask=column == NONE) for column in np.concatenate(by_sequence, axis=1)]
        return pa.table(columns, tables.STORED_SIGHTS.schema.names)
