"""Means over sequences with the document-clustered standard error of docs/metrics.md, as they stream by.

This is for figures that are too many to keep by sequence, such as one for each pair of heads. The others use SQL.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attnwh.queries.session import Session
from attnwh.schema import Run


def documents(session: Session, run: Run) -> dict[int, int]:
    """Each sequence's document, by its number."""
    query = "SELECT seq, number FROM sequences JOIN documents USING (run, doc) WHERE run = ? ORDER BY seq"
    seqs, numbers = (column.to_pylist() for column in session.table(query, [run.name]).columns)
    return dict(zip(seqs, numbers, strict=True))


@dataclass(frozen=True)
class Estimates:
    """Arrays of one shape. They are NaN where there is too little."""

    mean: NDArray[Any]
    stderr: NDArray[Any]
    n: NDArray[Any]  # the sum of m
    documents: NDArray[Any]  # their effective number


class Means:
    """Accumulates sum(x) / sum(m), cell by cell. `add` each sequence once. Only unfinished documents are held.

    A document's weight depends on its share of the `total` of m, so that must be known from the start. By default each
    sequence has m = 1.
    """

    def __init__(
        self, docs: dict[int, int], total: ArrayLike | None = None, sizes: Mapping[int, int] | None = None
    ) -> None:
        self._docs, self._sizes = docs, sizes or Counter(docs.values())
        self._total = np.asarray(len(docs) if total is None else total, float)
        self._open: dict[int, tuple[Any, Any, int]] = {}
        self._sums: list[Any] = [0] * 6

    def add(self, seq: int, x: ArrayLike, m: ArrayLike = 1) -> None:
        self._add(self._docs[seq], np.asarray(x, float), np.asarray(m, float), 1)

    def part(self, seqs: list[int]) -> "Means":
        """An empty accumulator for some of the sequences, to be filled elsewhere and merged."""
        docs = {seq: self._docs[seq] for seq in seqs}
        return Means(docs, self._total, {doc: self._sizes[doc] for doc in docs.values()})

    def merge(self, part: "Means") -> None:
        self._sums = [ours + theirs for ours, theirs in zip(self._sums, part._sums, strict=True)]
        for doc, sums in part._open.items():
            self._add(doc, *sums)

    def _add(self, doc: int, x: Any, m: Any, sequences: int) -> None:
        total, count, seen = self._open.get(doc, (0, 0, 0))
        self._open[doc] = (total + x, count + m, seen + sequences)
        if seen + sequences == self._sizes[doc]:
            self._close(doc)

    def _close(self, doc: int) -> None:
        x, m, _ = self._open.pop(doc)
        weight = self._total / np.where(m < self._total, self._total - m, np.nan)  # as `document_weight` in SQL
        sums = (x, m, m * m, weight * x * x, weight * x * m, weight * m * m)
        self._sums = [old + new for old, new in zip(self._sums, sums, strict=True)]

    def result(self) -> Estimates:
        x, m, squared_sizes, xx, xm, mm = np.broadcast_arrays(*self._sums)
        if self._open or np.any(m != self._total):
            raise RuntimeError("A mean was taken before each of its sequences had been added once.")
        with np.errstate(all="ignore"):
            mean = x / m
            squared_residuals = np.maximum(0, xx - 2 * mean * xm + mean**2 * mm)
            return Estimates(mean, np.sqrt(squared_residuals) / m, m, m**2 / squared_sizes)


def pooled(rows: Sequence[tuple[int, ArrayLike, ArrayLike]]) -> Estimates:
    """The same for sequences that each have their own m, given as their document, x and m."""
    means = Means(dict(enumerate(doc for doc, _, _ in rows)), total=sum(np.asarray(m, float) for _, _, m in rows))
    for at, (_, x, m) in enumerate(rows):
        means.add(at, x, m)
    return means.result()
