"""The work that grows with n x n: pooling a tile, and reducing it to its rows and columns.

This is the definition, in torch, and runs wherever the weights are. compiled.py does the same faster on a CPU.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Tile

SUMS = ("entropy", "distance", "abs_distance", "total", "special", "duplicate", "induction")


class Reduced(NamedTuple):
    """A tile, reduced. The first two axes are sequence and head. Ties go to the lowest idx."""

    sums: Tensor  # [row, one of SUMS]
    tops: Tensor  # [row, 2]: the most attended position, and the most attended other real word
    received: Tensor  # [column]
    given: Tensor  # [column]: the most that another real word gives it
    giver: Tensor  # [column]: which


def pool(weights: Tensor, tile: Tile) -> Tensor:
    """From [sequence, head, token, token] to [sequence, head, row, column]."""
    count = len(weights)
    by_row = tile.sources.sums(weights.transpose(1, 2).flatten(0, 1)).unflatten(0, (count, -1))
    by_column = tile.targets.sums(by_row.permute(0, 3, 2, 1).flatten(0, 1)).unflatten(0, (count, -1))
    pooled: Tensor = by_column.permute(0, 2, 3, 1).contiguous()
    if tile.causal:  # a token that two words share puts weight above the diagonal
        delta = tile.deltas()[:, None]
        ahead = (pooled * (delta > 0)).sum(3, keepdim=True)
        pooled.masked_fill_(delta > 0, 0).addcmul_(ahead, delta == 0)
    return pooled


def reduce(pooled: Tensor, tile: Tile, form: Tensor) -> Reduced:
    """`form` numbers the words of the tile's sequences by their form, [sequence, position], with NONE for specials."""
    delta, seen, own = tile.deltas(), tile.seen(), form.gather(1, tile.idx.clamp(min=0))[..., None]
    column, before = form[:, None, tile.columns], form.roll(1, 1)[:, None, tile.columns]
    duplicate = (own != NONE) & (column == own) & (delta < 0)
    induction = (own != NONE) & (before == own) & (delta <= 0) & (delta > -tile.idx[..., None])
    factors = torch.broadcast_tensors(delta, delta.abs(), seen, column == NONE, duplicate, induction)
    sums = pooled.transpose(1, 2) @ torch.stack([factor.float() for factor in factors], 3)
    entropy = torch.special.entr(pooled.clamp(min=0)).sum(3, keepdim=True) / math.log(2)

    def best(allowed: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        most, at = torch.where(allowed[:, None], pooled, -torch.inf).max(axis)
        return most, at

    rows = best(seen, 3), best(seen & (column != NONE) & (delta != 0), 3)
    tops = torch.stack([torch.where(most > -torch.inf, at + tile.columns.start, NONE) for most, at in rows], 3)
    given, row = best(seen & (own != NONE) & (delta != 0), 2)
    giver = torch.where(given > -torch.inf, tile.idx.gather(1, row.flatten(1)).view(row.shape), NONE)
    return Reduced(torch.cat([entropy, sums.transpose(1, 2)], 3), tops, pooled.sum(2), given, giver)
