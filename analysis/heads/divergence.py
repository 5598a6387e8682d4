"""Jensen-Shannon divergence between heads: JSD(p, q) = H((p + q) / 2) - (H(p) + H(q)) / 2, in bits.

The sum of the entropies of a matrix's rows is just one sum over all its cells. So these functions take each matrix as a
flat array, and need not know where its rows end. The "mixed entropy" of p and q is H((p + q) / 2).
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from attnwh.support import Floats
from attnwh.support.kernels import compiled, plogp, prange, threaded

BLOCK = 1024  # cells at a time, so that all heads' blocks fit in the cache and a float32 sum stays accurate
PAIRS_AT_ONCE = 1 << 21  # more pairs of heads take several passes over the weights, which bounds the memory
GPU_BLOCK = 1 << 26  # on a GPU, the most values (pairs of heads times cells) to compute at once


def all_pairs(weights: Floats, n: int, device: torch.device, first: int | None = None) -> NDArray[Any]:
    """The JSD between each of the `first` heads and every head, averaged over a sequence's n rows.

    `weights` is [head, cell]. By default, all heads are compared with all.
    """
    first = first or len(weights)
    if device.type == "cpu":
        mixed = np.zeros((first, len(weights)))
        _mixed_entropies(weights[:first], weights, mixed, True)
        mixed[:, :first] += np.triu(mixed[:, :first], 1).T
    else:
        on_device = torch.from_numpy(weights).to(device)
        mixed = mixed_entropies_in_torch(on_device[:first], on_device)
    entropy = np.append(np.diag(mixed), _entropies(weights[first:]))  # a head mixed with itself is just that head
    return np.asarray(np.maximum(0, mixed - (entropy[:first, None] + entropy) / 2) / n)


def between(first: Floats, second: Floats, n: int, device: torch.device) -> NDArray[Any]:
    """The JSD between each head of one run and every head of another, averaged over a sequence's n rows."""
    if device.type == "cpu":
        mixed = np.zeros((len(first), len(second)))
        _mixed_entropies(first, second, mixed, False)
    else:
        mixed = mixed_entropies_in_torch(torch.from_numpy(first).to(device), torch.from_numpy(second).to(device))
    return np.asarray(np.maximum(0, mixed - (_entropies(first)[:, None] + _entropies(second)) / 2) / n)


def head_by_head(first: Floats, second: Floats, n: int) -> NDArray[Any]:
    """The JSD between each head of one run and the same head of another, averaged over a sequence's n rows."""
    return np.asarray(np.maximum(0, _summed_divergences(first, second) / n))


def mixed_entropies_in_torch(first: torch.Tensor, second: torch.Tensor) -> NDArray[Any]:
    total = np.zeros((len(first), len(second)))
    cells = min(BLOCK, max(1, GPU_BLOCK // total.size))
    for p, q in zip(first.split(cells, dim=1), second.split(cells, dim=1), strict=True):
        total += torch.special.entr((p[:, None] + q) / 2).sum(-1).cpu().numpy()
    return total / math.log(2)


@compiled
def _mixed_entropy(p: Floats, q: Floats) -> Any:
    total = np.float32(0)
    for cell in range(len(p)):
        total -= plogp(np.float32(0.5) * (p[cell] + q[cell]))
    return total


@threaded
def _mixed_entropies(first: Floats, second: Floats, mixed: Any, upper_only: bool) -> None:
    """Fill `mixed`, or its upper triangle. Long and short rows alternate, so that each thread gets equal work."""
    rows, heads = mixed.shape
    for task in prange(rows):
        g = np.int64(task) // 2 if task % 2 == 0 else rows - 1 - np.int64(task) // 2
        for start in range(0, first.shape[1], BLOCK):
            for h in range(g if upper_only else 0, heads):
                mixed[g, h] += _mixed_entropy(first[g, start : start + BLOCK], second[h, start : start + BLOCK])


@compiled
def _entropies(weights: Floats) -> NDArray[Any]:
    total = np.zeros(len(weights))
    for head in range(len(weights)):
        for start in range(0, weights.shape[1], BLOCK):
            total[head] += _mixed_entropy(weights[head, start : start + BLOCK], weights[head, start : start + BLOCK])
    return total


@threaded
def _summed_divergences(first: Floats, second: Floats) -> NDArray[Any]:
    total = np.zeros(len(first))
    for head in prange(len(first)):
        for start in range(0, first.shape[1], BLOCK):
            p, q = first[head, start : start + BLOCK], second[head, start : start + BLOCK]
            total[head] += _mixed_entropy(p, q) - (np.float64(_mixed_entropy(p, p)) + _mixed_entropy(q, q)) / 2
    return total
