"""Chooses which cells of a tile become rows of `attention`, rounds their weights, and encodes them for Parquet."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.ingest.extract.settings import StorageSettings
from attnwh.schema.parquet import pages
from attnwh.support import Ints

STEP = 2.0**-16  # with --precision compact, every stored weight is a multiple of this
SPARSE = np.dtype([("seq", np.int32), ("src", np.int32), ("dst", np.int32), ("weight", np.float32)])


def pack(pooled: Tensor, tile: Tile, layout: Layout, settings: StorageSettings) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the seq of each of a tile's sequences, with the cells to store as an array [head, cell].

    If every weight is stored, a cell is just its weight, row after row. Otherwise it is a SPARSE record.
    """
    sequences = zip(layout.batch.seqs[tile.block.sequences], layout.sequences[tile.block.sequences], strict=True)
    if settings.stored == "sparse":
        for (seq, _), cells in zip(sequences, _large_cells(pooled, tile, settings), strict=True):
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
    """Round to a multiple of STEP, and then to half precision. The low bits are then zero, and compress well."""
    return weights if settings.precision == "float32" else weights.div(STEP).round_().mul_(STEP).half()


def _large_cells(pooled: Tensor, tile: Tile, settings: StorageSettings) -> NDArray[Any]:
    """The cells that --min-weight and --top-k keep, as [sequence, head, record], padded with NONE.

    Cells are compared by absolute value, since effective attention can be negative.
    """
    sizes = torch.where(tile.visible()[:, None], pooled.abs(), -1)
    kept = sizes >= (settings.min_weight or 0)
    if settings.top_k and settings.top_k < sizes.shape[3]:
        kept &= torch.zeros_like(kept).scatter_(3, sizes.topk(settings.top_k, sorted=False).indices, True)
    places = kept.nonzero(as_tuple=True)
    n, head, row, dst = (index.cpu().numpy() for index in places)
    counts = np.bincount(n * pooled.shape[1] + head, minlength=len(pooled) * pooled.shape[1])
    records = np.full((*pooled.shape[:2], counts.max()), NONE, SPARSE)
    at = n, head, concatenated_ranges(counts)
    records["src"][at], records["dst"][at] = tile.idx.cpu().numpy()[n, row], dst + tile.columns.start
    records["weight"][at] = _rounded(pooled[places], settings).cpu().numpy()
    return records


class Unpacker:
    """Turns the cells that `pack` gave for a shard into row groups of `attention`.

    For each seq, `sources` has the positions whose rows are stored, and `lengths` has the number of columns.
    """

    def __init__(self, sources: Mapping[int, Ints], lengths: Mapping[int, int], causal: bool) -> None:
        counts = [len(idx) for idx in sources.values()]
        seq, src = np.repeat(list(sources), counts), np.concatenate(list(sources.values()))
        ends = np.cumsum(src + 1 if causal else np.repeat(list(lengths.values()), counts))
        # If every weight is stored, the key columns are the same for all heads, and so are encoded only once.
        self._key_pages = cache(partial(_key_pages, seq.astype(np.int32), src.astype(np.int32), ends))

    def __call__(self, head: int, cells: range, packed: NDArray[Any]) -> Iterator[tuple[pages.Page, ...]]:
        if packed.dtype == SPARSE:
            kept = packed[packed["seq"] != NONE]
            *columns, weights = (np.ascontiguousarray(kept[name]) for name in SPARSE.names or ())
            keys = _as_pages(columns)
        else:
            keys, weights = self._key_pages(cells), packed
        for *key_pages, group in zip(*keys, pages.groups_of(weights), strict=True):
            weight_page = pages.of_weights(torch.from_numpy(group).float().numpy())
            yield pages.of_one_key(head, len(group)), *key_pages, weight_page


def _key_pages(seq: NDArray[np.int32], src: NDArray[np.int32], ends: Ints, cells: range) -> list[list[pages.Page]]:
    """The pages of seq, src and dst for a range of cells, given each row's seq and src and the cell where it ends."""
    widths = np.diff(ends.clip(cells.start, cells.stop), prepend=cells.start)  # how many of `cells` each row has
    starts = np.append(0, ends[:-1])
    dst = np.arange(len(cells), dtype=np.int32) - np.repeat((starts - cells.start).astype(np.int32), widths)
    return _as_pages([np.repeat(seq, widths), np.repeat(src, widths), dst])


def _as_pages(columns: list[NDArray[Any]]) -> list[list[pages.Page]]:
    return [list(map(pages.of_keys, pages.groups_of(column))) for column in columns]


def concatenated_ranges(sizes: NDArray[Any]) -> Any:
    """`range(size)` for each size, joined together: [2, 3] gives [0, 1, 0, 1, 2]."""
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)
