"""Computes the rows of `focus` and `head_sequences`, tile by tile, from the unrounded weights. See docs/metrics.md."""

from collections.abc import Iterable
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.ingest.extract.summaries import reductions
from attnwh.models.tap.blocks import Visibility
from attnwh.schema.table import Column
from attnwh.schema.tables import FOCUS, MEASURES

OFFSETS = [column.name for column in MEASURES[:9]]  # the weights on the positions from 4 back to 4 ahead
# Besides those nine single weights, two more are picked from each row. These are their indices.
PARENT, POSITION_0 = 9, 10
# The means over a sequence's rows. `entropy_norm` is the ratio of two of them.
AVERAGED = [*(column.name for column in MEASURES if column.name != "entropy_norm"), "uniform_entropy"]
# The measures that have no meaning in cross-attention, where the rows and the columns belong to different texts.
SELF_ATTENTION_ONLY = (*OFFSETS, "distance", "abs_distance", "duplicate", "induction", "cls_entropy", "parent_weight")
# A shard with fewer weights than this does not repay loading the compiled loops, which takes 0.5 s and 100 MB.
FEWEST_COMPILED = 1 << 25


def record_type(columns: Iterable[Column]) -> np.dtype[Any]:
    """The NumPy type of a record with these columns."""
    return np.dtype([(column.name, np.float32 if column.type == "FLOAT" else np.int32) for column in columns])


FOCUS_TYPE = record_type(column for column in FOCUS.columns if not column.required)
SUMMARY_TYPE = record_type(MEASURES)


def fastest_kernels(device: torch.device, weights: int) -> ModuleType:
    """The module, `reductions` or `compiled`, whose `pool` and `reduce` are faster for this number of weights."""
    if device.type != "cpu" or weights < FEWEST_COMPILED:
        return reductions
    from attnwh.ingest.extract.summaries import compiled

    return compiled


class Measures:
    """Accumulates one layer's measures for a batch. Its tensors are [sequence, head, source or position, ...].

    If the layer has learned `sinks`, the amount by which a row's sum falls short of 1 counts as absorbed by them.
    If the rows are not probability `distributions`, their entropy is NULL.
    """

    def __init__(
        self,
        layout: Layout,
        visibility: Visibility,
        heads: int,
        kernels: ModuleType,
        *,
        with_focus: bool = False,
        sinks: bool = False,
        distributions: bool = True,
    ) -> None:
        self.layout, self.visibility, self.kernels = layout, visibility, kernels
        self.sinks, self.distributions = sinks, distributions
        self.picks = layout.shared(_picks)
        by_row = len(layout.idx), heads, layout.idx.shape[1]
        self.picked = torch.zeros(*by_row, self.picks.shape[2], device=layout.device)
        self.sums = torch.zeros(*by_row, len(reductions.SUMS), device=layout.device)
        self.tops = _BatchTops(layout, heads) if with_focus else None

    def add(self, tile: Tile, pooled: Tensor) -> None:
        sequences = tile.block.sequences
        self.sums[sequences, :, tile.rows], tops = self.kernels.reduce(pooled, tile, self.tops is not None)
        if self.tops:
            self.tops.add(tile, pooled, tops)
        picks = self.picks[sequences, None, tile.rows] - tile.columns.start
        in_tile = picks.clamp(0, pooled.shape[3] - 1)  # a pick outside the tile is not visible, so its weight is 0
        picked = pooled.gather(3, in_tile.expand(-1, pooled.shape[1], -1, -1))
        self.picked[sequences, :, tile.rows] = picked * (picks == in_tile)

    @cached_property
    def _by_row(self) -> dict[str, Tensor]:
        """Each row's statistics by name, once all the tiles have been added."""
        row = dict(zip(reductions.SUMS, self.sums.unbind(3), strict=True))
        row["entropy"] = row["entropy"].clamp(min=0) if self.distributions else row["entropy"] + torch.nan
        absorbs = self.sinks and self.distributions
        row["absorbed"] = (1 - row["total"]).clamp(min=0) if absorbs else torch.zeros_like(row["total"])
        return row

    def are_finite(self) -> Tensor:
        """Whether all of a head's weights are finite, as [sequence, head]. One that is not spoils its row's total."""
        return self._by_row["total"].isfinite().all(2)

    def focus(self) -> Tensor:
        """The records of `focus` as [head, position, field], with the sequences one after another."""
        assert self.tops is not None
        layout, tops = self.layout, self.tops
        by_source = {name: self._by_row[name] for name in ("entropy", "distance", "absorbed")}
        by_source["parent_weight"] = self.picked[..., PARENT].masked_fill(layout.parent[:, None] == NONE, torch.nan)
        by_source["top_any"], by_source["top_word"] = tops.of_rows.unbind(3)
        by_source["top_weight"] = tops.top_weight
        fields = {name: self._by_position(values) for name, values in by_source.items()}
        has_no_column = torch.arange(layout.form.shape[1], device=layout.device) >= layout.columns[:, None]
        fields |= {"received": tops.received.masked_fill(has_no_column, torch.nan), "top_giver": tops.giver}
        return self._as_records(fields, FOCUS_TYPE).flatten(1, 2).index_select(1, layout.unpadded)

    def _by_position(self, by_source: Tensor) -> Tensor:
        """Spread a value for each source over all positions, with NULL at the positions that are not sources."""
        width = self.layout.form.shape[1]
        null = torch.nan if by_source.is_floating_point() else NONE
        # A row of padding has idx -1, and so goes to an extra last column, which is then dropped.
        places = (self.layout.idx % (width + 1))[:, None].expand_as(by_source)
        return by_source.new_full((*by_source.shape[:2], width + 1), null).scatter_(2, places, by_source)[..., :-1]

    def summaries(self) -> Tensor:
        """The records of `head_sequences` as [head, sequence, field]. They are means over a sequence's rows."""
        layout, row = self.layout, dict(self._by_row)
        row |= dict(zip(OFFSETS, self.picked.unbind(3), strict=False))
        row["cls_entropy"], row["first_position"] = row["entropy"], self.picked[..., POSITION_0]
        # In a causal model position 0 is a sink even if it is a word. If it is special, `special` already counts it.
        first_word_is_sink = (layout.form[:, :1, None] != NONE) & self.visibility.causal
        row["sink"] = row["special"] + row["absorbed"] + row["first_position"] * first_word_is_sink
        first, last = layout.visible_range(self.visibility)
        row["uniform_entropy"] = (last - first + 1).log2()[:, None].expand_as(row["entropy"])

        counted, counts = layout.shared(_counted_rows)
        totals = torch.where(counted, torch.stack([row[name] for name in AVERAGED], 2), 0).sum(3)
        means = dict(zip(AVERAGED, (totals / counts).unbind(2), strict=True))
        uniform = means["uniform_entropy"]
        means["entropy_norm"] = torch.where(uniform > 0, means["entropy"] / uniform, torch.nan)
        return self._as_records(means, SUMMARY_TYPE)

    def _as_records(self, fields: dict[str, Tensor], dtype: np.dtype[Any]) -> Tensor:
        if self.layout.is_cross_attention:
            fields = fields | {name: fields[name] + torch.nan for name in fields.keys() & SELF_ATTENTION_ONLY}
        return as_records({name: values.transpose(0, 1) for name, values in fields.items()}, dtype)


class _BatchTops:
    """Joins the `reductions.Tops` of a batch's tiles, and adds the weight on each row's most attended position."""

    def __init__(self, layout: Layout, heads: int) -> None:
        count, sources = layout.idx.shape
        by_row, by_column = (count, heads, sources), (count, heads, layout.form.shape[1])
        self.of_rows = layout.idx.new_full((*by_row, 2), NONE)
        self.top_weight = torch.zeros(by_row, device=layout.device)
        self.received = torch.zeros(by_column, device=layout.device)
        self.given = torch.full_like(self.received, -torch.inf)
        self.giver = layout.idx.new_full(by_column, NONE)

    def add(self, tile: Tile, pooled: Tensor, tops: reductions.Tops) -> None:
        sequences = tile.block.sequences
        rows, columns = (sequences, slice(None), tile.rows), (sequences, slice(None), tile.columns)
        self.of_rows[rows] = tops.of_rows
        top_column = (tops.of_rows[..., :1].long() - tile.columns.start).clamp(min=0)
        self.top_weight[rows] = pooled.gather(3, top_column)[..., 0]
        self.received[columns] += tops.received
        self.giver[columns] = torch.where(tops.given > self.given[columns], tops.giver, self.giver[columns])
        self.given[columns] = torch.maximum(tops.given, self.given[columns])


def _picks(layout: Layout) -> Tensor:
    """The columns whose single weights are picked from each row: its neighbours, its parent and position 0."""
    idx = layout.idx[..., None]
    return torch.cat([idx + torch.arange(-4, 5, device=layout.device), layout.parent[..., None], 0 * idx], 2)


def _counted_rows(layout: Layout) -> tuple[Tensor, Tensor]:
    """Which rows count towards each of AVERAGED, as [sequence, 1, measure, source], and how many those are."""
    is_source, picks = layout.idx != NONE, layout.shared(_picks)
    exists = (picks >= 0) & (picks < layout.lengths_on_device[..., None])
    among = dict(zip(OFFSETS, exists.unbind(2), strict=False))
    among |= {"duplicate": layout.repeats, "induction": layout.repeats, "cls_entropy": layout.idx == layout.cls}
    counted = (torch.stack([among.get(name, is_source) for name in AVERAGED], 1) & is_source[:, None])[:, None]
    return counted, counted.sum(3)


def uniform_summaries(layout: Layout, visibility: Visibility, kernels: ModuleType) -> Tensor:
    """The records of `head_sequences` for a head that gives equal weight to every position that it may see."""
    measures = Measures(layout, visibility, 1, kernels)
    for tile in layout.tiles(visibility, heads=1):
        visible = tile.visible()
        measures.add(tile, (visible / visible.sum(2, keepdim=True).clamp(min=1))[:, None])
    return measures.summaries()


def as_records(fields: dict[str, Tensor], dtype: np.dtype[Any]) -> Tensor:
    """Stack tensors of one shape along a new last axis, so that their bytes are those of NumPy records of `dtype`."""
    as_int32 = [
        fields[name].float().view(torch.int32) if dtype[name].kind == "f" else fields[name].int()
        for name in dtype.names or ()
    ]
    return torch.stack(as_int32, -1)


def arrow_columns(records: NDArray[Any]) -> dict[str, pa.Array]:
    """The fields of a record array as Arrow arrays, in which NaN and NONE become NULL."""
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    return {
        name: pa.array(values, mask=np.isnan(values) if values.dtype.kind == "f" else values == NONE)
        for name, values in fields.items()
    }
