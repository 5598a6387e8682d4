"""The functions of reductions.py as compiled loops, which are faster on a CPU.

In torch each step is another pass over the tile's memory. These loops do all the steps for a row while it is in cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Tile
from attnwh.ingest.extract.pooling import Bags
from attnwh.ingest.extract.summaries.reductions import SUMS, Tops
from attnwh.support import Floats, Ints
from attnwh.support.kernels import compiled, plogp, prange, threaded

ZERO, LOWEST = np.float32(0), np.float32(-np.inf)


def pool(weights: Tensor, tile: Tile) -> Tensor:
    """The same as `reductions.pool`."""
    pooled = torch.empty(*weights.shape[:2], tile.idx.shape[1], tile.columns.stop - tile.columns.start)
    diagonal = (tile.idx - tile.columns.start if tile.looks_ahead else torch.full_like(tile.idx, NONE)).numpy()
    _pool(weights.contiguous().numpy(), _as_arrays(tile.sources), _as_arrays(tile.targets), diagonal, pooled.numpy())
    return pooled


def reduce(pooled: Tensor, tile: Tile, with_tops: bool) -> tuple[Tensor, Tops | None]:
    """The same as `reductions.reduce`."""
    by_row, by_column = pooled.shape[:3], (*pooled.shape[:2], pooled.shape[3])
    sums = np.zeros((*by_row, len(SUMS)), np.float32)
    tops = np.full((*by_row, 2), NONE, np.int32)
    received = np.zeros(by_column, np.float32)
    given = np.full(by_column, LOWEST)
    giver = np.full(by_column, NONE, np.int32)
    # Position j is at index j + 1, so that the form before position 0 can be read too.
    forms = np.full((len(tile.form), tile.form.shape[1] + 1), NONE, np.int32)
    forms[:, 1:] = tile.form.numpy()
    ranges = torch.stack([tile.idx, tile.first, tile.last], 2).numpy()
    _reduce(pooled.numpy(), tile.columns.start, ranges, forms, with_tops, sums, tops, received, given, giver)
    return torch.from_numpy(sums), Tops(*map(torch.from_numpy, (tops, received, given, giver))) if with_tops else None


def _as_arrays(bags: Bags) -> tuple[Any, ...]:
    return bags.starts, bags.bag.numpy(), bags.member.numpy(), bags.share.numpy(), bags.base


@threaded
def _pool(weights: Floats, sources: Any, targets: Any, diagonal: Ints, pooled: Floats) -> None:
    for task in prange(len(pooled) * pooled.shape[1]):
        n, head = divmod(np.int64(task), pooled.shape[1])
        _pool_head(weights[n, head], n, sources, targets, diagonal[n], pooled[n, head])


@compiled
def _pool_head(weights: Floats, n: int, sources: Any, targets: Any, diagonal: Ints, pooled: Floats) -> None:
    """Pool one head of the tile's n-th sequence, from `weights` [token, token] into `pooled` [row, column]."""
    row_starts, _, row_tokens, row_shares, row_base = sources
    column_starts, column_bags, column_tokens, column_shares, column_base = targets
    rows, columns = pooled.shape
    # For each cell of the targets' bags: its column in `pooled`, its key token in `weights`, and its share.
    first, stop = column_starts[n * columns], column_starts[(n + 1) * columns]
    column, key = np.empty(stop - first, np.uint32), np.empty(stop - first, np.uint32)
    key_share = column_shares[first:stop]
    for at in range(stop - first):
        column[at] = column_bags[first + at] - column_bags[first]
        key[at] = column_tokens[first + at] - column_base - n * weights.shape[1]
    mean = np.empty(weights.shape[1], np.float32)  # of the rows of one source's tokens
    for row in range(rows):
        out = pooled[row]
        mean[:], out[:] = 0, 0
        for cell in range(row_starts[n * rows + row], row_starts[n * rows + row + 1]):
            token_row, share = weights[row_tokens[cell] - row_base - n * len(weights)], row_shares[cell]
            for at in range(len(mean)):
                mean[at] += share * token_row[at]
        for at in range(len(key)):
            out[column[at]] += key_share[at] * mean[key[at]]
        if diagonal[row] >= 0:  # in a causal model, move any weight above the diagonal onto it
            out[diagonal[row]] += out[diagonal[row] + 1 :].sum()
            out[diagonal[row] + 1 :] = 0


@threaded
def _reduce(
    pooled: Floats,
    start: int,
    ranges: Ints,
    forms: Any,
    with_tops: bool,
    sums: Any,
    tops: Any,
    received: Any,
    given: Any,
    giver: Any,
) -> None:
    """`start` is the position of the tile's first column. `ranges` has each row's idx, and the first and last it sees.

    The functions below take one row's visible `weights`, and `here`, the index of the row's own position among them.
    """
    for task in prange(len(pooled) * pooled.shape[1]):
        n, head = divmod(np.int64(task), pooled.shape[1])
        for row in range(pooled.shape[2]):
            idx, low, high = ranges[n, row, 0], ranges[n, row, 1], ranges[n, row, 2] + 1
            if idx != NONE:
                left, right, here, row_form = low - start, high - start, idx - low, forms[n, idx + 1]
                weights, form = pooled[n, head, row][left:right], forms[n][low + 1 : high + 1]
                _sum_row(weights, here, row_form, form, forms[n][low:high], sums[n, head, row])
                if not with_tops:
                    continue
                _find_row_tops(weights, here, low, form, tops[n, head, row])
                _update_column_stats(
                    weights,
                    here,
                    idx,
                    row_form != NONE,
                    received[n, head][left:],
                    given[n, head][left:],
                    giver[n, head][left:],
                )


@compiled
def _sum_row(weights: Floats, here: int, row_form: int, form: Any, previous_form: Any, out: Floats) -> None:
    """Write the row's SUMS into `out`."""
    entropy = distance = abs_distance = total = special = duplicate = induction = ZERO
    for j in range(len(weights)):
        delta = np.float32(np.int32(j - here))
        entropy -= plogp(weights[j])
        distance += weights[j] * delta
        abs_distance += weights[j] * abs(delta)
        total += weights[j]
        special += weights[j] * np.float32(form[j] == NONE)
    if row_form != NONE:
        for j in range(min(here, len(weights))):
            duplicate += weights[j] * np.float32(form[j] == row_form)
        for j in range(min(here + 1, len(weights))):
            induction += weights[j] * np.float32(previous_form[j] == row_form)
    for at, value in enumerate((entropy, distance, abs_distance, total, special, duplicate, induction)):
        out[at] = value


@compiled
def _find_row_tops(weights: Floats, here: int, low: int, form: Any, out: Any) -> None:
    """Write into `out` the most attended position, and the most attended word other than the row's own."""
    best = best_word = LOWEST
    for j in range(len(weights)):
        if weights[j] > best_word:
            if weights[j] > best:
                best, out[0] = weights[j], low + j
            if form[j] != NONE and j != here:
                best_word, out[1] = weights[j], low + j


@compiled
def _update_column_stats(
    weights: Floats, here: int, idx: int, is_word: bool, received: Floats, given: Floats, giver: Any
) -> None:
    """Add the row to each column's total, and record the row as a column's `giver` if its weight is the largest yet."""
    for j in range(len(weights)):
        received[j] += weights[j]
    if is_word:
        # A word cannot be its own giver. Restoring its column afterwards keeps a branch out of the loop.
        diagonal = min(here, len(weights) - 1)
        saved = given[diagonal], giver[diagonal]
        for j in range(len(weights)):
            giver[j] = np.int32(idx) if weights[j] > given[j] else giver[j]
            given[j] = weights[j] if weights[j] > given[j] else given[j]
        if diagonal == here:  # false in cross-attention, where a row's own position is not among its columns
            given[diagonal], giver[diagonal] = saved
