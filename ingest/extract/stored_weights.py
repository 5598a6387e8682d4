"""Chooses which cells of a tile become rows of `attention`, rounds their weights, and encodes them for Parquet."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.ingest.extract.settings import StorageSettings
from attnwh.ingest.extract.summaries.measures import as_records
from attnwh.schema.parquet import pages
from attnwh.support import Ints

STEP = 2.0**-16  # with --precision compact, every stored weight is a multiple of this
SPARSE = np.dtype([("seq", np.int32), ("src", np.int32), ("dst", np.int32), ("weight", np.float32)])
FLOAT32_OF_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)  # indexed by the bits


class Packed(NamedTuple):
    """The cells of a tile that are to be stored."""

    cells: Tensor  # [head, cell, ...], with the tile's sequences one after another
    dtype: np.dtype[Any]  # of a cell
    counts: Ints | int  # how many cells each sequence has


def pack(pooled: Tensor, tile: Tile, layout: Layout, settings: StorageSettings) -> Packed:
    """Choose and round a tile's cells on its device.

    If every weight is stored, a cell is just its weight, row after row. Otherwise it is a SPARSE record.
    """
    if settings.stored == "sparse":
        return _large_cells(pooled, tile, layout, settings)
    dtype = np.dtype(np.float32 if settings.precision == "float32" else np.float16)
    by_head = _rounded(pooled, settings).transpose(0, 1).flatten(1)
    if tile.has_all_cells and tile.cells.sum() == by_head.shape[1]:  # it has no padding, and is not causal
        return Packed(by_head, dtype, tile.cells)
    places, hidden = tile.shared(_cell_places)
    cells = by_head.gather(1, places.expand(len(by_head), -1))
    return Packed(cells if tile.has_all_cells else cells.masked_fill_(hidden, 0), dtype, tile.cells)


def _cell_places(tile: Tile) -> tuple[Tensor, Tensor]:
    """Where each stored cell is in a flattened tile, and whether it lies outside the tile, where a window hides it."""
    widths, count = tile.widths.flatten(), int(tile.cells.sum())
    row = torch.repeat_interleave(widths, output_size=count)
    dst = torch.arange(count, device=widths.device) - (widths.cumsum(0) - widths)[row]
    columns = tile.columns.stop - tile.columns.start
    column = (dst - tile.columns.start).clamp(0, columns - 1)
    return row * columns + column, column + tile.columns.start != dst


def _rounded(weights: Tensor, settings: StorageSettings) -> Tensor:
    """Round to a multiple of STEP, and then to half precision. The low bits are then zero, and compress well."""
    return weights if settings.precision == "float32" else weights.div(STEP).round_().mul_(STEP).half()


def _large_cells(pooled: Tensor, tile: Tile, layout: Layout, settings: StorageSettings) -> Packed:
    """The cells that --min-weight and --top-k keep. Each head and sequence gets as many, padded with NONE.

    Cells are compared by absolute value, since effective attention can be negative. How many there are depends on the
    weights, so this has to wait for the device.
    """
    sizes = torch.where(tile.shared(Tile.visible)[:, None], pooled.abs(), -1)
    kept = sizes >= (settings.min_weight or 0)
    if settings.top_k and settings.top_k < sizes.shape[3]:
        kept &= torch.zeros_like(kept).scatter_(3, sizes.topk(settings.top_k, sorted=False).indices, True)
    n, head, row, column = places = kept.nonzero(as_tuple=True)
    counts = kept.sum((2, 3))
    starts, most = counts.flatten().cumsum(0).view_as(counts) - counts, int(counts.max())
    fields = {
        "seq": layout.seqs_on_device[tile.block.sequences][n, 0],
        "src": tile.idx[n, row],
        "dst": column + tile.columns.start,
        "weight": _rounded(pooled[places], settings),
    }
    shape = pooled.shape[1], len(pooled), most, len(fields)
    records = torch.full(shape, NONE, dtype=torch.int32, device=pooled.device)
    records[head, n, torch.arange(len(n), device=n.device) - starts[n, head]] = as_records(fields, SPARSE)
    return Packed(records.flatten(1, 2), SPARSE, most)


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
            yield pages.of_one_key(head, len(group)), *key_pages, pages.of_weights(_as_float32(group))


def _as_float32(weights: NDArray[Any]) -> NDArray[np.float32]:
    """Convert float16 weights to float32 with a lookup table.

    NumPy's conversion is slow. torch's is multithreaded, and its threads would compete with those that write the files.
    """
    if weights.dtype == np.float32:
        return weights
    return FLOAT32_OF_HALF.take(weights.view(np.uint16), mode="wrap")  # "wrap" skips the check of each index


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
