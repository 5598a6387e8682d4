"""Which cells of a matrix become rows of `attention`, and how exactly their weights are kept."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from attnwh.ingest.extract.settings import StorageSettings
from attnwh.support import Floats

STEP = 2.0**-16


def pack(weights: Floats, causal: bool, settings: StorageSettings) -> NDArray[Any]:
    """Flatten [head, src, dst] to [head, cell]: the cells that the mask allows, row by row. NaN is not stored."""
    if settings.stored == "sparse":
        weights = _thinned(torch.from_numpy(weights), settings).numpy()
    cells = weights[:, np.tri(weights.shape[1], dtype=bool)] if causal else weights.reshape(len(weights), -1)
    if settings.precision == "float32":
        return cells
    # A multiple of 2^-16 with the 10 mantissa bits of a half float: the zeros that this leaves compress away.
    return torch.from_numpy(cells).div(STEP).round_().mul_(STEP).half().numpy()


def _thinned(weights: torch.Tensor, settings: StorageSettings) -> torch.Tensor:
    """The weights with NaN for the small ones. Size counts, so effective attention keeps its large negative ones."""
    sizes = weights.abs()
    kept = sizes >= (settings.min_weight or 0)
    if settings.top_k and settings.top_k < sizes.shape[2]:
        kept &= torch.zeros_like(kept).scatter_(2, sizes.topk(settings.top_k, sorted=False).indices, True)
    return weights.masked_fill(~kept, torch.nan)


def keys(lengths: Mapping[int, int], causal: bool) -> dict[str, pa.Array]:
    """The seq, src and dst of one head's packed cells, which every head shares."""
    sizes = np.array(list(lengths.values()), np.int32)
    rows = ramps(sizes)
    widths = rows + 1 if causal else np.repeat(sizes, sizes)
    seqs = np.repeat(np.array(list(lengths), np.int32), sizes)
    columns = {"seq": np.repeat(seqs, widths), "src": np.repeat(rows, widths), "dst": ramps(widths)}
    return {name: pa.array(values) for name, values in columns.items()}


def ramps(sizes: NDArray[Any]) -> Any:
    """The numbers 0 to size - 1 for each size, end to end."""
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)


def unpack(packed: NDArray[Any], heads: list[int], shared: dict[str, pa.Array], sparse: bool) -> Iterator[pa.Table]:
    """A layer's [head, cell] as rows of `attention`, a head at a time."""
    for head, cells in zip(heads, packed, strict=True):
        weight = torch.from_numpy(cells).float().numpy()
        rows = pa.table({"head": np.full(len(weight), head, np.int32), **shared, "weight": weight})
        yield rows.filter(~np.isnan(weight)) if sparse else rows
