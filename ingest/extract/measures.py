"""Computes the rows of `focus` and `head_sequences`, tile by tile, from the unrounded weights. See docs/metrics.md."""

from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.extract import reductions
from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.models.tap.blocks import Visibility
from attnwh.schema.tables import FOCUS, MEASURES

OFFSETS = [column.name for column in MEASURES[:9]]  # the weights on the positions from 4 back to 4 ahead
# Besides those nine single weights, two more are picked from each row. These are their indices.
PARENT, POSITION_0 = 9, 10
# The measures that have no meaning in cross-attention, where the rows and the columns belong to different texts.
SELF_ATTENTION_ONLY = (*OFFSETS, "distance", "abs_distance", "duplicate", "induction", "cls_entropy", "parent_weight")
# A shard with fewer weights than this does not repay loading the compiled loops, which takes 0.5 s and 100 MB.
FEWEST_COMPILED = 1 << 25


def _record_type(columns: Any) -> np.dtype[Any]:
    return np.dtype([(column.name, np.float32 if column.type == "FLOAT" else np.int32) for column in columns])


FOCUS_TYPE = _record_type(column for column in FOCUS.columns if not column.required)
SUMMARY_TYPE = _record_type(MEASURES)


def fastest_kernels(device: torch.device, weights: int) -> ModuleType:
    """The module, `reductions` or `compiled`, whose `pool` and `reduce` are faster for this number of weights."""
    if device.type != "cpu" or weights < FEWEST_COMPILED:
        return reductions
    from attnwh.ingest.extract import compiled

    return compiled


class Measures:
    """Accumulates one layer's measures for a batch. Its tensors are [sequence, head, source or position, ...].

    The attributes that share a name with a field of `reductions.Reduced` hold that field for the whole batch.
    """

    def __init__(self, layout: Layout, visibility: Visibility, heads: int, kernels: ModuleType) -> None:
        self.layout, self.visibility, self.kernels = layout, visibility, kernels
        idx = layout.idx[..., None]
        # The columns whose single weights are picked from each row: its neighbours, its parent and position 0.
        self.picks = torch.cat([idx + torch.arange(-4, 5).to(idx), layout.parent[..., None], 0 * idx], 2)
        by_row, by_column = (len(idx), heads, idx.shape[1]), (len(idx), heads, layout.form.shape[1])
        self.picked = torch.zeros(*by_row, self.picks.shape[2], device=layout.device)
        self.sums = torch.zeros(*by_row, len(reductions.SUMS), device=layout.device)
        self.tops = idx.new_full((*by_row, 2), NONE)
        self.top_weight = torch.zeros(by_row, device=layout.device)
        self.received = torch.zeros(by_column, device=layout.device)
        self.given = torch.full_like(self.received, -torch.inf)
        self.giver = idx.new_full(by_column, NONE)

    def add(self, tile: Tile, pooled: Tensor) -> None:
        sequences = tile.block.sequences
        rows, columns = (sequences, slice(None), tile.rows), (sequences, slice(None), tile.columns)
        reduced = self.kernels.reduce(pooled, tile, self.layout.form[sequences])
        self.sums[rows], self.tops[rows] = reduced.sums, reduced.tops
        top_column = (reduced.tops[..., :1].long() - tile.columns.start).clamp(min=0)
        self.top_weight[rows] = pooled.gather(3, top_column)[..., 0]
        self.received[columns] += reduced.received
        self.giver[columns] = torch.where(reduced.given > self.given[columns], reduced.giver, self.giver[columns])
        self.given[columns] = torch.maximum(reduced.given, self.given[columns])
        picks = self.picks[sequences, None, tile.rows] - tile.columns.start
        in_tile = picks.clamp(0, pooled.shape[3] - 1)  # a pick outside the tile is not visible, so its weight is 0
        self.picked[rows] = pooled.gather(3, in_tile.expand(-1, pooled.shape[1], -1, -1)) * (picks == in_tile)

    def records(self, *, sinks: bool = False, distributions: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
        """The records of `focus` as [sequence, head, position], and of `head_sequences` as [sequence, head, 1].

        If the layer has learned `sinks`, the amount by which a row's sum falls short of 1 counts as absorbed by them.
        If the rows are not probability `distributions`, their entropy is NULL.
        """
        row = dict(zip(reductions.SUMS, self.sums.unbind(3), strict=True))
        row["entropy"] = row["entropy"].clamp(min=0) if distributions else row["entropy"] + torch.nan
        row["absorbed"] = (1 - row["total"]).clamp(min=0) if sinks and distributions else torch.zeros_like(row["total"])
        row["parent_weight"] = self.picked[..., PARENT].masked_fill(self.layout.parent[:, None] == NONE, torch.nan)
        row["top_any"], row["top_word"] = self.tops.unbind(3)
        row["top_weight"] = self.top_weight
        focus = {name: self._by_position(row[name]) for name in FOCUS_TYPE.names or () if name in row}
        has_no_column = torch.arange(self.received.shape[2]).to(self.layout.columns) >= self.layout.columns[:, None]
        focus |= {"received": self.received.masked_fill(has_no_column, torch.nan), "top_giver": self.giver}
        means = self._means(row)
        if self.layout.is_cross_attention:
            for fields in (focus, means):
                fields |= {name: fields[name] + torch.nan for name in fields.keys() & SELF_ATTENTION_ONLY}
        return _as_records(focus, FOCUS_TYPE), _as_records(means, SUMMARY_TYPE)

    def _by_position(self, by_source: Tensor) -> Tensor:
        """Spread a value for each source over all positions, with NULL at the positions that are not sources."""
        width = self.received.shape[2]
        null = torch.nan if by_source.is_floating_point() else NONE
        # A row of padding has idx -1, and so goes to an extra last column, which is then dropped.
        places = (self.layout.idx % (width + 1))[:, None].expand_as(by_source)
        return by_source.new_full((*by_source.shape[:2], width + 1), null).scatter_(2, places, by_source)[..., :-1]

    def _means(self, row: dict[str, Tensor]) -> dict[str, Tensor]:
        """The columns of `head_sequences`, which are means over a sequence's rows."""
        layout = self.layout
        is_source = layout.idx != NONE
        first, last = layout.visible_range(self.visibility)

        def mean(values: Tensor, among: Tensor = is_source) -> Tensor:
            among = (among & is_source)[:, None]
            return torch.where(among, values, 0).sum(2, keepdim=True) / among.sum(2, keepdim=True)

        exists = (self.picks >= 0) & (self.picks < layout.length[..., None])
        means = {name: mean(self.picked[..., at], exists[..., at]) for at, name in enumerate(OFFSETS)}
        means |= {name: mean(row[name]) for name in ("distance", "abs_distance", "entropy")}
        means |= {name: mean(row[name], layout.repeats) for name in ("duplicate", "induction")}
        uniform_entropy = mean((last - first + 1).log2()[:, None])
        on_position_0 = self.picked[..., POSITION_0]
        # In a causal model position 0 is a sink even if it is a word. If it is special, `special` already counts it.
        first_word_is_sink = (layout.form[:, :1, None] != NONE) & self.visibility.causal
        return means | {
            "entropy_norm": torch.where(uniform_entropy > 0, means["entropy"] / uniform_entropy, torch.nan),
            "cls_entropy": mean(row["entropy"], layout.idx == layout.cls),
            "sink": mean(row["special"] + row["absorbed"] + on_position_0 * first_word_is_sink),
            "first_position": mean(on_position_0),
        }


def uniform_summaries(layout: Layout, visibility: Visibility, kernels: ModuleType) -> NDArray[Any]:
    """The records of `head_sequences` for a head that gives equal weight to every position that it may see."""
    measures = Measures(layout, visibility, 1, kernels)
    for tile in layout.tiles(visibility, heads=1):
        visible = tile.visible()
        measures.add(tile, (visible / visible.sum(2, keepdim=True).clamp(min=1))[:, None])
    _, summaries = measures.records()
    return summaries


def _as_records(fields: dict[str, Tensor], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Turn tensors of one shape into a record array. They are stacked as int32, to leave the device in one copy."""
    as_int32 = [
        fields[name].float().view(torch.int32) if dtype[name].kind == "f" else fields[name].int()
        for name in dtype.names or ()
    ]
    return torch.stack(as_int32, -1).cpu().numpy().view(dtype)[..., 0]


def arrow_columns(records: NDArray[Any]) -> dict[str, pa.Array]:
    """The fields of a record array as Arrow arrays, in which NaN and NONE become NULL."""
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    return {
        name: pa.array(values, mask=np.isnan(values) if values.dtype.kind == "f" else values == NONE)
        for name, values in fields.items()
    }
