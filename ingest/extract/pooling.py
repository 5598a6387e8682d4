"""Turns attention between tokens into attention between words.

The weight from one word to another is summed over the target word's tokens and averaged over the source word's.
Let M[token, position] be the share of each token that belongs to each position, so that each row sums to 1. The pooled
matrix is then (M with its columns normalised)^T A M. M has only about one non-zero cell per token, so it is stored
sparsely: each position is a *bag* whose *members* are tokens, each with its *share*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.align import Alignment
from attnwh.support import Floats, Ints


class Cells(NamedTuple):
    """The non-zero cells of a sparse matrix, sorted by `bag`."""

    bag: Ints
    member: Ints
    share: Floats


def target_cells(alignment: Alignment) -> Cells:
    """The cells of M, for summing over a target's tokens. A decoder's tokens are numbered from 0 again."""
    order = np.argsort(alignment.position, kind="stable")
    position = np.array(alignment.position)[order]
    token = np.array(alignment.token)[order]
    overlap = np.array(alignment.overlap)[order]
    share = (overlap / np.bincount(token, overlap)[token]).astype(np.float32)
    encoder_tokens = alignment.source_tokens
    return Cells(position, np.where(token >= encoder_tokens, token - encoder_tokens, token), share)


def source_cells(targets: Cells, *, first: bool = False) -> Cells:
    """The cells for averaging over a source's tokens. With `first`, each position has only its first token."""
    position, token, share = targets
    if first:
        is_first = np.diff(position, prepend=-1) > 0
        return Cells(position[is_first], token[is_first], np.ones(is_first.sum(), np.float32))
    return Cells(position, token, (share / np.bincount(position, share)[position]).astype(np.float32))


@dataclass(frozen=True)
class Bags:
    """Consecutive bags, as tensors on a device. Only `of` uploads anything."""

    starts: Ints  # the index of each bag's first cell, followed by the index at which the last bag ends
    starts_on_device: Tensor
    bag: Tensor
    member: Tensor
    share: Tensor
    base: int = 0  # subtracted from each member to give its row in the tensor that is summed

    @classmethod
    def of(cls, pieces: Sequence[Cells], count: int, device: torch.device) -> Self:
        bag, member, share = map(np.concatenate, zip(*pieces, strict=True))
        starts = np.searchsorted(bag, np.arange(count + 1))
        on_device = partial(torch.as_tensor, device=device)
        return cls(starts, on_device(starts), on_device(bag), on_device(member), on_device(share))

    def select(self, first: int, stop: int, base: int) -> Self:
        """The bags from `first` up to `stop`. The tensors are shared, not copied."""
        wanted = slice(first, stop + 1)
        return replace(self, starts=self.starts[wanted], starts_on_device=self.starts_on_device[wanted], base=base)

    def sums(self, rows: Tensor) -> Tensor:
        """Sum each bag's `rows`, weighted by their shares: from [member, ...] to [bag, ...]."""
        members, offsets, shares = self._own_cells
        sums = torch.nn.functional.embedding_bag(
            members, rows.flatten(1).contiguous(), offsets, mode="sum", per_sample_weights=shares
        )
        return sums.view(len(offsets), *rows.shape[1:])

    @cached_property
    def _own_cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """The members of just these bags, where each bag starts among them, and their shares."""
        first, stop = int(self.starts[0]), int(self.starts[-1])
        return self.member[first:stop] - self.base, self.starts_on_device[:-1] - first, self.share[first:stop]


def pooled_states(alignment: Alignment, states: Tensor) -> Tensor:
    """Average hidden states over each position's tokens: from [layer, token, width] to [layer, position, width]."""
    bags = Bags.of([source_cells(target_cells(alignment))], alignment.length, states.device)
    return bags.sums(states.transpose(0, 1)).transpose(0, 1)
