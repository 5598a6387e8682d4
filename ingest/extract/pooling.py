"""Token attention to word attention: sum over the target's tokens, mean over the source's.

With M[token, position], each row summing to 1, that is (M with its columns normalised)^T A M.
M has about one cell per token, so each position is kept as a bag of tokens, each with its share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.align import Alignment
from attnwh.support import Floats, Ints


class Cells(NamedTuple):
    """The cells of a sparse matrix that are not 0, in order of `bag`."""

    bag: Ints
    member: Ints
    share: Floats


def targets(alignment: Alignment) -> Cells:
    """Each position's tokens. A decoder's are counted from its own first."""
    order = np.argsort(alignment.position, kind="stable")
    position, token, overlap = (np.array(c)[order] for c in (alignment.position, alignment.token, alignment.overlap))
    share, source = (overlap / np.bincount(token, overlap)[token]).astype(np.float32), alignment.source_tokens
    return Cells(position, token - source * (token >= source), share)


def sources(targets: Cells, *, first: bool = False) -> Cells:
    position, token, share = targets
    if first:
        leads = np.diff(position, prepend=-1) > 0
        return Cells(position[leads], token[leads], np.ones(leads.sum(), np.float32))
    return Cells(position, token, (share / np.bincount(position, share)[position]).astype(np.float32))


@dataclass(frozen=True)
class Bags:
    """A run of bags, on a device. A part of them is a view, whose members are counted from `base`."""

    starts: Ints  # each bag's first cell, and the end of the last
    bag: Tensor
    member: Tensor
    share: Tensor
    base: int = 0

    @classmethod
    def of(cls, pieces: Sequence[Cells], count: int, device: torch.device) -> Self:
        bag, member, share = map(np.concatenate, zip(*pieces, strict=True))
        starts, placed = np.searchsorted(bag, np.arange(count + 1)), partial(torch.as_tensor, device=device)
        return cls(starts, placed(bag), placed(member), placed(share))

    def part(self, first: int, stop: int, base: int) -> Self:
        return replace(self, starts=self.starts[first : stop + 1], base=base)

    def sums(self, rows: Tensor) -> Tensor:
        """From [member, ...], each bag's weighted sum: [bag, ...]."""
        cells, offsets = slice(self.starts[0], self.starts[-1]), torch.from_numpy(self.starts[:-1] - self.starts[0])
        members, shares = self.member[cells] - self.base, self.share[cells]
        found = torch.nn.functional.embedding_bag(
            members, rows.flatten(1).contiguous(), offsets.to(rows.device), mode="sum", per_sample_weights=shares
        )
        return found.view(-1, *rows.shape[1:])


def pooled_states(alignment: Alignment, states: Tensor) -> Tensor:
    """Pool [layer, token, width] to [layer, position, width], as the sources of attention are pooled."""
    bags = Bags.of([sources(targets(alignment))], alignment.length, states.device)
    return bags.sums(states.transpose(0, 1)).transpose(0, 1)
