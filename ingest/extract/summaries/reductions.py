"""The two steps whose cost grows with n x n: pooling a tile, and reducing it to statistics of its rows and columns.

This is the reference version, in torch, and runs on any device. compiled.py does the same faster on a CPU.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Tile

SUMS = ("entropy", "distance", "abs_distance", "total", "special", "duplicate", "induction")


class Tops(NamedTuple):
    """What `focus` needs beside the SUMS. The first two axes are sequence and head. The lowest idx wins ties."""

    of_rows: Tensor  # [row, 2]: the most attended position, and the most attended word other than the row's own
    received: Tensor  # [column]: the sum of the column's weights
    given: Tensor  # [column]: the largest weight that the column gets from another word (not a special token)
    giver: Tensor  # [column]: the position of that word


def pool(weights: Tensor, tile: Tile) -> Tensor:
    """Pool token weights into word weights: from [sequence, head, token, token] to [sequence, head, row, column]."""
    count = len(weights)
    by_row = tile.sources.sums(weights.transpose(1, 2).flatten(0, 1)).unflatten(0, (count, -1))
    by_column = tile.targets.sums(by_row.permute(0, 3, 2, 1).flatten(0, 1)).unflatten(0, (count, -1))
    # In memory the rows come before the heads, which spares `reduce` a copy.
    pooled: Tensor = by_column.permute(0, 3, 2, 1).contiguous().transpose(1, 2)
    if tile.looks_ahead:  # the weight above the diagonal is moved onto the diagonal
        delta = tile.shared(Tile.deltas)[:, None]
        ahead = (pooled * (delta > 0)).sum(3, keepdim=True)
        pooled.masked_fill_(delta > 0, 0).addcmul_(ahead, delta == 0)
    return pooled


def reduce(pooled: Tensor, tile: Tile, with_tops: bool) -> tuple[Tensor, Tops | None]:
    """Return a pooled tile's sums, as [sequence, head, row, one of SUMS], and its `Tops` if they are wanted."""
    entropy = torch.special.entr(pooled).sum(3, keepdim=True) / math.log(2)
    others = pooled.transpose(1, 2) @ tile.shared(_factors)
    return torch.cat([entropy, others.transpose(1, 2)], 3), _tops(pooled, tile) if with_tops else None


def _tops(pooled: Tensor, tile: Tile) -> Tops:
    def largest(allowed: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        weight, at = torch.where(allowed[:, None], pooled, -torch.inf).max(axis)
        return weight, at

    visible, to_other_word, from_other_word = tile.shared(_candidates)
    rows = largest(visible, 3), largest(to_other_word, 3)
    tops = torch.stack([torch.where(weight > -torch.inf, at + tile.columns.start, NONE) for weight, at in rows], 3)
    given, row = largest(from_other_word, 2)
    giver = torch.where(given > -torch.inf, tile.idx.gather(1, row.flatten(1)).view(row.shape), NONE)
    return Tops(tops, pooled.sum(2), given, giver)


def _factors(tile: Tile) -> Tensor:
    """Each of SUMS but the entropy is a row's weights times one of these factors: [sequence, row, column, sum]."""
    delta, (row_form, column_form) = tile.deltas(), _forms(tile)
    previous_form = tile.form.roll(1, 1)[:, None, tile.columns]
    duplicate = (row_form != NONE) & (column_form == row_form) & (delta < 0)
    induction = (row_form != NONE) & (previous_form == row_form) & (delta <= 0) & (delta > -tile.idx[..., None])
    factors = torch.broadcast_tensors(delta, delta.abs(), tile.visible(), column_form == NONE, duplicate, induction)
    return torch.stack([factor.float() for factor in factors], 3)


def _candidates(tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
    """The cells among which `top_any`, `top_word` and `top_giver` are chosen, each as [sequence, row, column]."""
    visible, (row_form, column_form) = tile.visible(), _forms(tile)
    off_diagonal = visible & (tile.deltas() != 0)
    return visible, off_diagonal & (column_form != NONE), off_diagonal & (row_form != NONE)


def _forms(tile: Tile) -> tuple[Tensor, Tensor]:
    """The forms of a tile's rows and of its columns, shaped to broadcast to [sequence, row, column]."""
    return tile.form.gather(1, tile.idx.clamp(min=0))[..., None], tile.form[:, None, tile.columns]
