"""Token attention to word attention: sum over the target's tokens, mean over the source's.

With M[token, position], each row summing to 1, that is (M with its columns normalised)^T A M.
M has about one cell per token, so it is applied cell by cell.
"""

from typing import Any

import numpy as np
import torch

from attnwh.ingest.encode.align import Alignment
from attnwh.support import Floats
from attnwh.support.kernels import prange, threaded


class Pooling:
    """Pools one sequence's tokens into positions. It holds M's cells in order of position."""

    def __init__(self, alignment: Alignment, *, first: bool = False, causal: bool = False) -> None:
        order = np.argsort(alignment.position, kind="stable")
        token, position = (np.array(cells, np.uint32)[order] for cells in (alignment.token, alignment.position))
        overlap = np.array(alignment.overlap)[order]
        share = (overlap / np.bincount(token, overlap)[token]).astype(np.float32)
        starts = np.searchsorted(position, np.arange(alignment.length + 1))
        leads = np.zeros(len(token), bool)  # each position's first cell, which for most is the only one
        leads[starts[:-1]] = True
        source_share = leads if first else share / np.bincount(position, share)[position]
        self.sources = (starts, token, source_share.astype(np.float32))
        self.targets = (token[leads], share[leads], token[~leads], share[~leads], position[~leads])
        self.length, self.causal = alignment.length, causal

    def __call__(self, weights: Floats, offset: int = 0) -> Floats:
        """Pool [head, token, token], which has this sequence's tokens from `offset` on, to [head, src, dst]."""
        pooled = np.empty((len(weights), self.length, self.length), np.float32)
        _pool(np.ascontiguousarray(weights), offset, self.sources, self.targets, self.causal, pooled)
        return pooled

    def states(self, vectors: Floats) -> Floats:
        """Pool vectors [..., token, width] to [..., position, width], as the sources of attention are pooled."""
        starts, token, share = self.sources
        mixing = np.zeros((self.length, vectors.shape[-2]), np.float32)
        mixing[np.repeat(np.arange(self.length), np.diff(starts)), token] = share
        return (torch.from_numpy(mixing) @ torch.from_numpy(vectors)).numpy()


@threaded
def _pool(weights: Floats, offset: int, sources: Any, targets: Any, causal: bool, pooled: Floats) -> None:
    starts, source_token, source_share = sources
    lead_token, lead_share, later_token, later_share, later_position = targets
    n = len(lead_token)
    for head in prange(len(weights)):
        row = np.empty(weights.shape[2] - offset, np.float32)
        for i in range(n):
            row[:] = 0
            for cell in range(starts[i], starts[i + 1]):
                source, share = weights[head, offset + source_token[cell], offset:], source_share[cell]
                for t in range(len(row)):
                    row[t] += share * source[t]
            out = pooled[head, i]
            for j in range(n):
                out[j] = lead_share[j] * row[lead_token[j]]
            for cell in range(len(later_token)):
                out[later_position[cell]] += later_share[cell] * row[later_token[cell]]
            if causal:  # a token that two words share puts weight above the diagonal
                for j in range(i + 1, n):
                    out[i] += out[j]
                    out[j] = 0
