"""The two steps whose cost grows with n x n: pooling a tile, and reducing it to statistics of its rows and columns.

This is the reference version, in torch, and runs on any device. compiled.py does the same faster on a CPU.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Tile

SUMS = ("entropy", "distance", "abs_distance", "total", "special", "duplicate", "induction")


class Reduced(NamedTuple):
    """Statistics of a tile's rows and columns. The first two axes are sequence and head. The lowest idx wins ties."""

    sums: Tensor  # [row, one of SUMS]
    tops: Tensor  # [row, 2]: the most attended position, and the most attended word other than the row's own
    received: Tensor  # [column]: the sum of the column's weights
    given: Tensor  # [column]: the largest weight that the column gets from another word (not a special token)
    giver: Tensor  # [column]: the position of that word


def pool(weights: Tensor, tile: Tile) -> Tensor:
    """Pool token weights into word weights: from [sequence, head, token, token] to [sequence, head, row, column]."""
    count = len(weights)
    by_row = tile.sources.sums(weights.transpose(1, 2).flatten(0, 1)).unflatten(0, (count, -1))
    by_column = tile.targets.sums(by_row.permute(0, 3, 2, 1).flatten(0, 1)).unflatten(0, (count, -1))
    pooled: Tensor = by_column.permute(0, 2, 3, 1).contiguous()
    if tile.causal:  # a token that two words share puts weight above the diagonal, which is moved onto the diagonal
        delta = tile.deltas()[:, None]
        ahead = (pooled * (delta > 0)).sum(3, keepdim=True)
        pooled.masked_fill_(delta > 0, 0).addcmul_(ahead, delta == 0)
    return pooled


def reduce(pooled: Tensor, tile: Tile, form: Tensor) -> Reduced:
    """Compute a pooled tile's statistics.

    `form` [sequence, position] has the same number wherever two words are spelt the same, and NONE for special tokens.
    """
    delta, visible = tile.deltas(), tile.visible()
    row_form = form.gather(1, tile.idx.clamp(min=0))[..., None]
    column_form, previous_form = form[:, None, tile.columns], form.roll(1, 1)[:, None, tile.columns]
    duplicate = (row_form != NONE) & (column_form == row_form) & (delta < 0)
    induction = (row_form != NONE) & (previous_form == row_form) & (delta <= 0) & (delta > -tile.idx[..., None])
    # Each of SUMS but the entropy is a row's weights times a factor for each column.
    factors = torch.broadcast_tensors(delta, delta.abs(), visible, column_form == NONE, duplicate, induction)
    sums = pooled.transpose(1, 2) @ torch.stack([factor.float() for factor in factors], 3)
    entropy = torch.special.entr(pooled.clamp(min=0)).sum(3, keepdim=True) / math.log(2)

    def largest(allowed: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        weight, at = torch.where(allowed[:, None], pooled, -torch.inf).max(axis)
        return weight, at

    rows = largest(visible, 3), largest(visible & (column_form != NONE) & (delta != 0), 3)
    tops = torch.stack([torch.where(weight > -torch.inf, at + tile.columns.start, NONE) for weight, at in rows], 3)
    given, row = largest(visible & (row_form != NONE) & (delta != 0), 2)
    giver = torch.where(given > -torch.inf, tile.idx.gather(1, row.flatten(1)).view(row.shape), NONE)
    return Reduced(torch.cat([entropy, sums.transpose(1, 2)], 3), tops, pooled.sum(2), given, giver)
