"""The rows of `focus` and `head_sequences`, gathered tile by tile from the unrounded weights. See docs/metrics.md."""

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

OFFSETS = [column.name for column in MEASURES[:9]]  # from 4 back to 4 ahead
# What means nothing from one text to another.
IN_ONE_TEXT = (*OFFSETS, "distance", "abs_distance", "duplicate", "induction", "cls_entropy", "parent_weight")
FEWEST_COMPILED = 1 << 25  # weights in a shard. Fewer would not repay loading the compiled loops: 0.5 s and 100 MB


def _record_type(columns: Any) -> np.dtype[Any]:
    return np.dtype([(c.name, np.float32 if c.type == "FLOAT" else np.int32) for c in columns])


FOCUS_TYPE = _record_type(column for column in FOCUS.columns if not column.required)
SUMMARY_TYPE = _record_type(MEASURES)


def loops_for(device: torch.device, weights: int) -> ModuleType:
    """The module that pools and reduces so many weights fastest."""
    if device.type != "cpu" or weights < FEWEST_COMPILED:
        return reductions
    from attnwh.ingest.extract import compiled

    return compiled


class Measures:
    """One layer's measures for a batch. Tensors are [sequence, head, source or position, ...]."""

    def __init__(self, layout: Layout, visibility: Visibility, heads: int, loops: ModuleType) -> None:
        self.layout, self.visibility, self.loops, idx = layout, visibility, loops, layout.idx[..., None]
        # The single cells that are wanted of each row: its neighbours, its parent and position 0.
        self.picks = torch.cat([idx + torch.arange(-4, 5).to(idx), layout.parent[..., None], 0 * idx], 2)
        rows, columns = (len(idx), heads, idx.shape[1]), (len(idx), heads, layout.form.shape[1])
        self.sums = torch.zeros(*rows, len(reductions.SUMS), device=layout.device)
        self.picked = torch.zeros(*rows, self.picks.shape[2], device=layout.device)
        self.tops = idx.new_full((*rows, 2), NONE)
        self.most = torch.zeros(rows, device=layout.device)
        self.received = torch.zeros(columns, device=layout.device)
        self.given, self.giver = torch.full_like(self.received, -torch.inf), idx.new_full(columns, NONE)

    def add(self, tile: Tile, pooled: Tensor) -> None:
        sequences = tile.block.sequences
        rows, columns = (sequences, slice(None), tile.rows), (sequences, slice(None), tile.columns)
        found = self.loops.reduce(pooled, tile, self.layout.form[sequences])
        self.sums[rows], self.tops[rows] = found.sums, found.tops
        self.most[rows] = pooled.gather(3, (found.tops[..., :1].long() - tile.columns.start).clamp(min=0))[..., 0]
        self.received[columns] += found.received
        self.giver[columns] = torch.where(found.given > self.given[columns], found.giver, self.giver[columns])
        self.given[columns] = torch.maximum(found.given, self.given[columns])
        picks = self.picks[sequences, None, tile.rows] - tile.columns.start
        within = picks.clamp(0, pooled.shape[3] - 1)
        self.picked[rows] = pooled.gather(3, within.expand(-1, pooled.shape[1], -1, -1)) * (picks == within)

    def records(self, *, sinks: bool = False, distributions: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
        """The records of `focus` as [sequence, head, position], and of `head_sequences` as [sequence, head, 1].

        With learned `sinks`, what a row lacks has been absorbed. Rows that are not `distributions` have no entropy.
        """
        row = dict(zip(reductions.SUMS, self.sums.unbind(3), strict=True))
        row["entropy"] = row["entropy"].clamp(min=0) if distributions else row["entropy"] + torch.nan
        row["absorbed"] = (1 - row["total"]).clamp(min=0) if sinks and distributions else torch.zeros_like(row["total"])
        row["parent_weight"] = self.picked[..., 9].masked_fill(self.layout.parent[:, None] == NONE, torch.nan)
        row["top_any"], row["top_word"], row["top_weight"] = *self.tops.unbind(3), self.most
        focus = {name: self._by_position(row[name]) for name in FOCUS_TYPE.names or () if name in row}
        unseen = torch.arange(self.received.shape[2]).to(self.layout.columns) >= self.layout.columns[:, None]
        focus |= {"received": self.received.masked_fill(unseen, torch.nan), "top_giver": self.giver}
        means = self._means(row)
        for fields in (focus, means) if self.layout.crosses else ():
            fields |= {name: fields[name] + torch.nan for name in fields.keys() & IN_ONE_TEXT}
        return _as_records(focus, FOCUS_TYPE), _as_records(means, SUMMARY_TYPE)

    def _by_position(self, by_source: Tensor) -> Tensor:
        """NULL at the positions that are not sources."""
        width, nothing = self.received.shape[2], torch.nan if by_source.is_floating_point() else NONE
        places = (self.layout.idx % (width + 1))[:, None].expand_as(by_source)  # padding goes to a spare one
        return by_source.new_full((*by_source.shape[:2], width + 1), nothing).scatter_(2, places, by_source)[..., :-1]

    def _means(self, row: dict[str, Tensor]) -> dict[str, Tensor]:
        layout = self.layout
        is_source, (first, last) = layout.idx != NONE, layout.seen(self.visibility)

        def mean(values: Tensor, among: Tensor = is_source) -> Tensor:
            among = (among & is_source)[:, None]
            return torch.where(among, values, 0).sum(2, keepdim=True) / among.sum(2, keepdim=True)

        exists = (self.picks >= 0) & (self.picks < layout.length[..., None])
        means = {name: mean(self.picked[..., at], exists[..., at]) for at, name in enumerate(OFFSETS)}
        means |= {name: mean(row[name]) for name in ("distance", "abs_distance", "entropy")}
        means |= {name: mean(row[name], layout.repeats) for name in ("duplicate", "induction")}
        opening, even = self.picked[..., 10], mean((last - first + 1).log2()[:, None])
        also_sink = (layout.form[:, :1, None] != NONE) & self.visibility.causal  # position 0, if it is not special
        return means | {
            "entropy_norm": torch.where(even > 0, means["entropy"] / even, torch.nan),
            "cls_entropy": mean(row["entropy"], layout.idx == layout.cls),
            "sink": mean(row["special"] + row["absorbed"] + opening * also_sink),
            "first_position": mean(opening),
        }


def uniform(layout: Layout, visibility: Visibility, loops: ModuleType) -> NDArray[Any]:
    """The records of `head_sequences` for a head that is even over the positions it may see."""
    measures = Measures(layout, visibility, 1, loops)
    for tile in layout.tiles(visibility, 1, False):
        seen = tile.seen()
        measures.add(tile, (seen / seen.sum(2, keepdim=True).clamp(min=1))[:, None])
    return measures.records()[1]


def _as_records(fields: dict[str, Tensor], kind: np.dtype[Any]) -> NDArray[Any]:
    """Fields of one shape, which leave their device in one copy."""
    names = kind.names or ()
    words = [fields[n].float().view(torch.int32) if kind[n].kind == "f" else fields[n].int() for n in names]
    return torch.stack(words, -1).cpu().numpy().view(kind)[..., 0]


def columns(records: NDArray[Any]) -> dict[str, pa.Array]:
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    return {
        name: pa.array(values, mask=np.isnan(values) if values.dtype.kind == "f" else values == NONE)
        for name, values in fields.items()
    }
