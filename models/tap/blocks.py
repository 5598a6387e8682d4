"""Which tokens a layer lets each token attend to, and how its weights are split into blocks to save memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from attnwh.support import Ints

CPU_CELLS, GPU_CELLS = 1 << 22, 1 << 25  # the number of weights that a block should hold, by device
CACHED_CELLS = 1_300_000  # a CPU is faster when a block fits in its cache, provided that the block has enough rows
FEWEST_ROWS = 16  # with fewer rows, a matrix product spends most of its time loading the keys


def block_cells(device: torch.device) -> int:
    """How many weights a block should hold on a device."""
    return CPU_CELLS if device.type == "cpu" else GPU_CELLS


@dataclass(frozen=True)
class Visibility:
    """Which tokens each token may attend to in a layer.

    With a sliding `window`, a token sees the tokens that are fewer than `window` positions away. If the layer is
    `chunked`, the sequence is instead cut into chunks of `window` tokens, and a token sees only its own chunk.
    With `ends_by_token`, each sequence lists the last token that each token sees, since only patches see ahead.
    """

    causal: bool = False
    window: int | None = None
    chunked: bool = False
    ends_by_token: bool = False

    def first(self, tokens: Ints) -> Ints:
        """The first token that each of `tokens` sees."""
        if self.window is None:
            return np.zeros_like(tokens)
        if self.chunked:
            return tokens - tokens % self.window
        return np.maximum(0, tokens - self.window + 1)

    def last(self, tokens: Ints, length: int) -> Ints:
        """The last token that each of `tokens` sees, in a sequence of `length` tokens."""
        if self.causal:
            return tokens
        start = self.first(tokens) if self.chunked else tokens
        return np.minimum(length, start + (self.window or length)) - 1

    def rows_in_block(self, heads: int, keys: int, device: torch.device) -> int:
        """How many query rows to compute at once, for this many heads and key tokens."""
        cells = block_cells(device)
        window = max(self.window or keys, 128)
        rows = max(FEWEST_ROWS, cells // (heads * min(keys, 3 * window)))
        if device.type == "cpu":
            rows = min(rows, max(128, CACHED_CELLS // (heads * keys)))
        # In a block with more rows than the window is wide, most of the weights would be masked.
        return min(rows, window) if self.window else rows


@dataclass(frozen=True)
class Block:
    """A rectangle of a layer's weights: a range of a batch's sequences, of query tokens (rows) and of key tokens."""

    sequences: slice
    rows: slice
    keys: slice

    def of(self, tensor: Tensor) -> Tensor:
        """This block of a tensor [batch, head, row, key]. An axis of size 1 is left as it is, to broadcast."""
        slices = (self.sequences, slice(None), self.rows, self.keys)
        index = tuple(cut if size > 1 else slice(None) for cut, size in zip(slices, tensor.shape, strict=True))
        return tensor[index]


def select_heads(tensor: Tensor, heads: list[int] | None, axis: int = 1) -> Tensor:
    """Select `heads`, which count from 1, along a tensor's head axis. None selects all heads."""
    if heads is None or tensor.shape[axis] in (1, len(heads)):
        return tensor
    return tensor.index_select(axis, _head_indices(tuple(heads), tensor.device))


@lru_cache(maxsize=1024)
def _head_indices(heads: tuple[int, ...], device: torch.device) -> Tensor:
    """The heads as indices on a device. They are cached, because each upload waits for a GPU to finish its work."""
    with torch.inference_mode(False):  # so that a pass with gradients can use them too
        return torch.tensor(heads, device=device) - 1
