"""Which cells of a tile become rows of `attention`, and how exactly their weights are kept."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.ingest.extract.settings import StorageSettings
from attnwh.schema import pages
from attnwh.support import Ints

STEP = 2.0**-16
SPARSE = np.dtype([("seq", np.int32), ("src", np.int32), ("dst", np.int32), ("weight", np.float32)])


def pack(pooled: Tensor, tile: Tile, layout: Layout, settings: StorageSettings) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each of a tile's sequences with its [head, cell]: all the cells of its rows in turn, or records of a few."""
    sequences = zip(layout.batch.seqs[tile.block.sequences], layout.sequences[tile.block.sequences], strict=True)
    if settings.stored == "sparse":
        for (seq, _), cells in zip(sequences, _few(pooled, tile, settings), strict=True):
            cells["seq"] = np.where(cells["src"] == NONE, NONE, seq)
            yield seq, cells
        return
    for (seq, sequence), cells in zip(sequences, _rounded(pooled, settings).cpu().numpy(), strict=True):
        idx = sequence.idx[tile.rows]
        width = idx[-1] + 1 if tile.causal else sequence.columns
        if tile.columns.start or tile.columns.stop < width:  # what a window hides is stored as 0
            cells = np.pad(cells, ((0, 0), (0, 0), (tile.columns.start, max(0, width - tile.columns.stop))))
        cells = cells[:, : len(idx), :width]
        yield seq, cells[:, np.arange(width) <= idx[:, None]] if tile.causal else cells.reshape(len(cells), -1)


def _rounded(weights: Tensor, settings: StorageSettings) -> Tensor:
    """A multiple of 2^-16 with the 10 mantissa bits of a half float: the zeros that this leaves compress away."""
    return weights if settings.precision == "float32" else weights.div(STEP).round_().mul_(STEP).half()


def _few(pooled: Tensor, tile: Tile, settings: StorageSettings) -> NDArray[Any]:
    """The large cells as [sequence, head, record], padded with NONE. Effective attention keeps its negative ones."""
    sizes = torch.where(tile.seen()[:, None], pooled.abs(), -1)
    kept = sizes >= (settings.min_weight or 0)
    if settings.top_k and settings.top_k < sizes.shape[3]:
        kept &= torch.zeros_like(kept).scatter_(3, sizes.topk(settings.top_k, sorted=False).indices, True)
    places = kept.nonzero(as_tuple=True)
    n, head, row, dst = (each.cpu().numpy() for each in places)
    counts = np.bincount(n * pooled.shape[1] + head, minlength=len(pooled) * pooled.shape[1])
    records = np.full((*pooled.shape[:2], counts.max()), NONE, SPARSE)
    at = n, head, ramps(counts)
    records["src"][at], records["dst"][at] = tile.idx.cpu().numpy()[n, row], dst + tile.columns.start
    records["weight"][at] = _rounded(pooled[places], settings).cpu().numpy()
    return records


class Unpacker:
    """Turns a shard's packed cells into row groups of `attention`. `sources` and the rows' `lengths` are by seq."""

    def __init__(self, sources: Mapping[int, Ints], lengths: Mapping[int, int], causal: bool) -> None:
        counts = [len(idx) for idx in sources.values()]
        seq, src = np.repeat(list(sources), counts), np.concatenate(list(sources.values()))
        ends = np.cumsum(src + 1 if causal else np.repeat(list(lengths.values()), counts))
        self._keys = cache(partial(_keys, seq.astype(np.int32), src.astype(np.int32), ends))  # which every head shares

    def __call__(self, head: int, cells: range, packed: NDArray[Any]) -> Iterator[tuple[pages.Page, ...]]:
        if packed.dtype == SPARSE:
            kept = packed[packed["seq"] != NONE]
            *columns, weights = (np.ascontiguousarray(kept[name]) for name in SPARSE.names or ())
            keys = _as_pages(columns)
        else:
            keys, weights = self._keys(cells), packed
        for *places, own in zip(*keys, pages.groups_of(weights), strict=True):
            yield pages.of_one_key(head, len(own)), *places, pages.of_weights(torch.from_numpy(own).float().numpy())


def _keys(seq: NDArray[np.int32], src: NDArray[np.int32], ends: Ints, cells: range) -> list[list[pages.Page]]:
    """The pages of seq, src and dst for some cells, given each row's seq and src, and the cell where it ends."""
    widths, starts = np.diff(ends.clip(cells.start, cells.stop), prepend=cells.start), np.append(0, ends[:-1])
    dst = np.arange(len(cells), dtype=np.int32) - np.repeat((starts - cells.start).astype(np.int32), widths)
    return _as_pages([np.repeat(seq, widths), np.repeat(src, widths), dst])


def _as_pages(columns: list[NDArray[Any]]) -> list[list[pages.Page]]:
    return [list(map(pages.of_keys, pages.groups_of(column))) for column in columns]


def ramps(sizes: NDArray[Any]) -> Any:
    """The numbers 0 to size - 1 for each size, end to end."""
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)
