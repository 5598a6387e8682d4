"""Which tokens a layer lets each token see, and the blocks in which its weights are made."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnwh.support import Ints

CPU_CELLS, GPU_CELLS = 1 << 22, 1 << 25  # weights in a block
CACHED_CELLS = 1_300_000  # a CPU is faster with a block that stays in its cache, if that has rows enough
FEWEST_ROWS = 16  # below this, a matrix product mostly waits for its keys


@dataclass(frozen=True)
class Visibility:
    """A token sees those that are fewer than `window` away or, if the layer is `chunked`, its own run of that many."""

    causal: bool = False
    window: int | None = None
    chunked: bool = False

    def first(self, tokens: Ints) -> Ints:
        if self.window is None:
            return np.zeros_like(tokens)
        return tokens - tokens % self.window if self.chunked else np.maximum(0, tokens - self.window + 1)

    def last(self, tokens: Ints, length: int) -> Ints:
        if self.causal:
            return tokens
        return np.minimum(length, (self.first(tokens) if self.chunked else tokens) + (self.window or length)) - 1

    def rows_in_block(self, heads: int, keys: int, device: torch.device) -> int:
        """Under a window, a block of more rows than that would be mostly hidden."""
        cells, most = CPU_CELLS if device.type == "cpu" else GPU_CELLS, max(self.window or keys, 128)
        rows = max(FEWEST_ROWS, cells // (heads * min(keys, 3 * most)))
        if device.type == "cpu":
            rows = min(rows, max(128, CACHED_CELLS // (heads * keys)))
        return min(rows, most) if self.window else rows


@dataclass(frozen=True)
class Block:
    """A part of a layer's weights: some of a batch's sequences, and of their query and key tokens."""

    sequences: slice
    rows: slice
    keys: slice

    def of(self, cells: Tensor) -> Tensor:
        """This block of a tensor [batch, head, row, key], any axis of which may be left to broadcast."""
        cuts = (self.sequences, slice(None), self.rows, self.keys)
        return cells[tuple(cut if size > 1 else slice(None) for cut, size in zip(cuts, cells.shape, strict=True))]


def select_heads(tensor: Tensor, heads: list[int] | None, axis: int = 1) -> Tensor:
    """Some heads of a tensor, counted from 1. None is all."""
    if heads is None or tensor.shape[axis] in (1, len(heads)):
        return tensor
    return tensor.index_select(axis, torch.tensor(heads, device=tensor.device) - 1)
