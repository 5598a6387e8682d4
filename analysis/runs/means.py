"""Streaming means over sequences, with standard errors that are clustered by document (see docs/metrics.md).

This is for values that are too many to store for each sequence, such as one for each pair of heads. All other means are
computed in SQL.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from more_itertools import map_reduce
from numpy.typing import ArrayLike, NDArray

from attnwh.queries.session import Session
from attnwh.schema import Run


def documents(session: Session, run: Run) -> dict[int, int]:
    """Map each seq to the number of its document."""
    query = "SELECT seq, number FROM sequences JOIN documents USING (run, doc) WHERE run = ? ORDER BY seq"
    seqs, numbers = (column.to_pylist() for column in session.table(query, [run.name]).columns)
    return dict(zip(seqs, numbers, strict=True))


@dataclass(frozen=True)
class Estimates:
    """Arrays that all have the same shape. A value is NaN where there is too little data to estimate it."""

    mean: NDArray[Any]
    stderr: NDArray[Any]
    n: NDArray[Any]  # the total count, sum(m)
    documents: NDArray[Any]  # the effective number of documents, which is lower if their sizes differ


class Means:
    """Accumulates the mean sum(x) / sum(m), where each sequence has an array of sums x and a count m.

    Call `add` exactly once for each sequence in `docs`. A document's sums are held only until its last sequence has
    been added. Its weight in the standard error depends on its share of the `total` count, so the total must be known
    from the start. By default each sequence has m = 1. `sizes` is the number of sequences in each document.

    If the sequences have a `divisor`, the result is the ratio sum(x) / sum(divisor). The weights still come from m.
    """

    def __init__(
        self, docs: dict[int, int], total: ArrayLike | None = None, sizes: Mapping[int, int] | None = None
    ) -> None:
        self._docs, self._sizes = docs, sizes or Counter(docs.values())
        self._total = np.asarray(len(docs) if total is None else total, float)
        self._unfinished: dict[int, list[Any]] = {}  # by document: x, m, the divisor and the sequences added so far
        self._sums: list[Any] = [0] * 7

    def add(self, seq: int, x: ArrayLike, m: ArrayLike = 1, divisor: float | None = None) -> None:
        m = np.asarray(m, float)
        self._add(self._docs[seq], [np.asarray(x, float), m, m if divisor is None else divisor, 1])

    def part(self, seqs: list[int]) -> "Means":
        """An empty accumulator for some of the sequences, for a worker to fill. Pass it to `merge` afterwards."""
        docs = {seq: self._docs[seq] for seq in seqs}
        return Means(docs, self._total, {doc: self._sizes[doc] for doc in docs.values()})

    def merge(self, part: "Means") -> None:
        self._sums = _added(self._sums, part._sums)
        for doc, sums in part._unfinished.items():
            self._add(doc, sums)

    def state(self, prefix: str) -> dict[str, Any]:
        """Return all that has been added as arrays, under names that begin with `prefix`. `restore` takes them."""
        groups = {"sums": self._sums} | {str(doc): sums for doc, sums in self._unfinished.items()}
        return {f"{prefix}.{key}.{n}": each for key, sums in groups.items() for n, each in enumerate(sums)}

    def restore(self, prefix: str, state: Mapping[str, Any]) -> None:
        groups = map_reduce(state, lambda name: tuple(name.split(".")[:2]), state.__getitem__)
        self._sums = groups.pop((prefix, "sums"), self._sums)
        self._unfinished = {int(key[1]): sums for key, sums in groups.items() if key[0] == prefix}

    def _add(self, doc: int, sums: list[Any]) -> None:
        self._unfinished[doc] = _added(self._unfinished.get(doc, [0] * 4), sums)
        if self._unfinished[doc][-1] == self._sizes[doc]:
            self._finish_document(doc)

    def _finish_document(self, doc: int) -> None:
        x, m, d, _ = self._unfinished.pop(doc)
        # The same weight as the SQL macro `document_weight` gives.
        weight = self._total / np.where(m < self._total, self._total - m, np.nan)
        self._sums = _added(self._sums, [x, m, d, m * m, weight * x * x, weight * x * d, weight * d * d])

    def result(self) -> Estimates:
        x, m, d, squared_sizes, xx, xd, dd = np.broadcast_arrays(*self._sums)
        if self._unfinished or np.any(m != self._total):
            raise RuntimeError("A mean was taken before each of its sequences had been added once.")
        with np.errstate(all="ignore"):
            mean = x / d
            squared_residuals = np.maximum(0, xx - 2 * mean * xd + mean**2 * dd)
            return Estimates(mean, np.sqrt(squared_residuals) / abs(d), m, m**2 / squared_sizes)


def _added(a: list[Any], b: list[Any]) -> list[Any]:
    return [ours + theirs for ours, theirs in zip(a, b, strict=True)]


def pooled(rows: Sequence[tuple[int, ArrayLike, ArrayLike]]) -> Estimates:
    """Compute the estimates in one call, from a row (document, x, m) for each sequence."""
    means = Means(dict(enumerate(doc for doc, _, _ in rows)), total=sum(np.asarray(m, float) for _, _, m in rows))
    for at, (_, x, m) in enumerate(rows):
        means.add(at, x, m)
    return means.result()
