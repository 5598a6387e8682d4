"""reductions.py as compiled loops, for a CPU, where each of torch's steps would be another trip through memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Tile
from attnwh.ingest.extract.reductions import SUMS, Reduced
from attnwh.support import Floats, Ints
from attnwh.support.kernels import compiled, plogp, prange, threaded

ZERO, LOWEST = np.float32(0), np.float32(-np.inf)


def pool(weights: Tensor, tile: Tile) -> Tensor:
    pooled = torch.empty(*weights.shape[:2], tile.idx.shape[1], tile.columns.stop - tile.columns.start)
    sources, targets = (
        (b.starts, b.bag.numpy(), b.member.numpy(), b.share.numpy(), b.base) for b in (tile.sources, tile.targets)
    )
    diagonal = (tile.idx - tile.columns.start if tile.causal else torch.full_like(tile.idx, NONE)).numpy()
    _pool(weights.contiguous().numpy(), sources, targets, diagonal, pooled.numpy())
    return pooled


def reduce(pooled: Tensor, tile: Tile, form: Tensor) -> Reduced:
    by_row, by_column = pooled.shape[:3], (*pooled.shape[:2], pooled.shape[3])
    rows = np.zeros((*by_row, len(SUMS)), np.float32), np.full((*by_row, 2), NONE, np.int32)
    columns = np.zeros(by_column, np.float32), np.full(by_column, LOWEST), np.full(by_column, NONE, np.int32)
    forms = np.full((len(form), form.shape[1] + 1), NONE, np.int32)  # position j is at j + 1
    forms[:, 1:] = form.numpy()
    sights = torch.stack([tile.idx, tile.first, tile.last], 2).numpy()
    _reduce(pooled.numpy(), tile.columns.start, sights, forms, *rows, *columns)
    return Reduced(*map(torch.from_numpy, (*rows, *columns)))


@threaded
def _pool(weights: Floats, sources: Any, targets: Any, diagonal: Ints, pooled: Floats) -> None:
    for turn in prange(len(pooled) * pooled.shape[1]):
        n, head = divmod(np.int64(turn), pooled.shape[1])
        _pool_head(weights[n, head], n, sources, targets, diagonal[n], pooled[n, head])


@compiled
def _pool_head(a: Floats, n: int, sources: Any, targets: Any, diagonal: Ints, pooled: Floats) -> None:
    """One head of the tile's n-th sequence."""
    (starts, _, tokens, shares, base), (ends, positions, keys, parts, key_base) = sources, targets
    rows, columns = pooled.shape
    first, stop = ends[n * columns], ends[(n + 1) * columns]
    mean, part = np.empty(a.shape[1], np.float32), parts[first:stop]
    column, key = np.empty(stop - first, np.uint32), np.empty(stop - first, np.uint32)
    for at in range(stop - first):
        column[at], key[at] = positions[first + at] - positions[first], keys[first + at] - key_base - n * a.shape[1]
    for row in range(rows):
        out = pooled[row]
        mean[:], out[:] = 0, 0
        for cell in range(starts[n * rows + row], starts[n * rows + row + 1]):
            source, share = a[tokens[cell] - base - n * len(a)], shares[cell]
            for at in range(len(mean)):
                mean[at] += share * source[at]
        for at in range(len(key)):
            out[column[at]] += part[at] * mean[key[at]]
        if diagonal[row] >= 0:
            out[diagonal[row]] += out[diagonal[row] + 1 :].sum()
            out[diagonal[row] + 1 :] = 0


@threaded
def _reduce(
    pooled: Floats, start: int, sights: Ints, forms: Any, sums: Any, tops: Any, received: Any, given: Any, giver: Any
) -> None:
    for turn in prange(len(pooled) * pooled.shape[1]):
        n, h = divmod(np.int64(turn), pooled.shape[1])
        for row in range(pooled.shape[2]):
            i, low, high = sights[n, row, 0], sights[n, row, 1], sights[n, row, 2] + 1
            if i != NONE:
                left, right, own = low - start, high - start, forms[n, i + 1]
                a, form = pooled[n, h, row][left:right], forms[n][low + 1 : high + 1]
                _sums(a, i - low, own, form, forms[n][low:high], sums[n, h, row])
                _tops(a, i - low, low, form, tops[n, h, row])
                _gifts(a, i - low, i, own != NONE, received[n, h][left:], given[n, h][left:], giver[n, h][left:])


@compiled
def _sums(a: Floats, here: int, own: int, form: Any, before: Any, out: Floats) -> None:
    entropy = distance = abs_distance = total = special = duplicate = induction = ZERO
    for j in range(len(a)):
        delta = np.float32(np.int32(j - here))
        entropy -= plogp(a[j])
        distance += a[j] * delta
        abs_distance += a[j] * abs(delta)
        total += a[j]
        special += a[j] * np.float32(form[j] == NONE)
    if own != NONE:
        for j in range(min(here, len(a))):
            duplicate += a[j] * np.float32(form[j] == own)
        for j in range(min(here + 1, len(a))):
            induction += a[j] * np.float32(before[j] == own)
    for at, found in enumerate((entropy, distance, abs_distance, total, special, duplicate, induction)):
        out[at] = found


@compiled
def _tops(a: Floats, here: int, low: int, form: Any, out: Any) -> None:
    most = most_word = LOWEST
    for j in range(len(a)):
        if a[j] > most_word:
            if a[j] > most:
                most, out[0] = a[j], low + j
            if form[j] != NONE and j != here:
                most_word, out[1] = a[j], low + j


@compiled
def _gifts(a: Floats, here: int, i: int, is_word: bool, received: Floats, given: Floats, giver: Any) -> None:
    for j in range(len(a)):
        received[j] += a[j]
    if is_word:
        own = min(here, len(a) - 1)
        kept = given[own], giver[own]
        for j in range(len(a)):
            giver[j] = np.int32(i) if a[j] > given[j] else giver[j]
            given[j] = a[j] if a[j] > given[j] else given[j]
        if own == here:  # in cross-attention, a word is not among those it sees
            given[own], giver[own] = kept
