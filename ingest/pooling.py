"""Token attention to word attention: sum over the target's tokens, mean over the source's.

With M[token, position], each row summing to 1, that is (M with its columns normalised)^T A M.
M has about one cell per token, so it is applied cell by cell.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from attnwh.ingest.align import Alignment
from attnwh.ingest.kernels import prange, threaded

Floats = NDArray[np.float32]


class Pooling:
    def __init__(self, alignment: Alignment, *, first: bool = False, causal: bool = False) -> None:
        token, position = np.array(alignment.token, np.uint32), np.array(alignment.position, np.uint32)
        order = np.argsort(position, kind="stable")
        share = (alignment.overlap / np.bincount(token, alignment.overlap)[token])[order]
        self.token, self.position = token[order], position[order]
        self.starts = np.searchsorted(self.position, np.arange(alignment.length + 1))
        leads = np.zeros(len(token), bool)
        leads[self.starts[:-1]] = True
        self.to_target = share.astype(np.float32)
        mean = share / np.bincount(self.position, share)[self.position]
        self.from_source = (leads if first else mean).astype(np.float32)
        self.lead_token, self.lead_share = self.token[leads], self.to_target[leads]
        self.others = np.flatnonzero(~leads)
        self.causal = causal

    def __call__(self, weights: Floats, offset: int = 0) -> Floats:
        """[head, token, token], with this sequence's tokens from `offset` on, to [head, src, dst]."""
        n = len(self.lead_token)
        pooled = np.empty((len(weights), n, n), np.float32)
        sources = (self.starts, self.token, self.from_source)
        targets = (self.lead_token, self.lead_share, self.others, self.position, self.to_target)
        _pool(np.ascontiguousarray(weights), offset, *sources, *targets, self.causal, pooled)
        return pooled

    def states(self, vectors: Floats) -> Floats:
        """[..., token, width] to [..., position, width], by the sources' rule."""
        weighted = vectors[..., self.token, :] * self.from_source[:, None]
        return np.add.reduceat(weighted, self.starts[:-1], axis=-2)


@threaded
def _pool(
    weights: Floats,
    offset: int,
    starts: Any,
    token: Any,
    from_source: Floats,
    lead_token: Any,
    lead_share: Floats,
    others: Any,
    position: Any,
    to_target: Floats,
    causal: bool,
    pooled: Floats,
) -> None:
    n = len(lead_token)
    for head in prange(len(weights)):
        row = np.empty(weights.shape[2] - offset, np.float32)
        for i in range(n):
            row[:] = 0
            for cell in range(starts[i], starts[i + 1]):
                source, weight = weights[head, offset + token[cell], offset:], from_source[cell]
                for t in range(len(row)):
                    row[t] += weight * source[t]
            out = pooled[head, i]
            for j in range(n):
                out[j] = lead_share[j] * row[lead_token[j]]
            for cell in others:
                out[position[cell]] += to_target[cell] * row[token[cell]]
            if causal:  # a token that two words share puts weight above the diagonal
                for j in range(i + 1, n):
                    out[i] += out[j]
                    out[j] = 0
