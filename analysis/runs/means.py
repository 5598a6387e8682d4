"""Means over sequences with the document-clustered standard error of docs/metrics.md, as they stream by."""

from collections import Counter
from collections.abc import Mapping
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


class Means:
    """Accumulates sum(x) / sum(m), cell by cell. `add` each sequence once. Only unfinished documents are held."""

    def __init__(self, docs: dict[int, int], sizes: Mapping[int, int] | None = None) -> None:
        self._docs, self._sizes = docs, sizes or Counter(docs.values())
        self._open: dict[int, tuple[Any, Any, int]] = {}
        self._sums: list[Any] = [0] * 6

    def add(self, seq: int, x: ArrayLike, m: ArrayLike = 1) -> None:
        self._add(self._docs[seq], np.asarray(x, float), np.asarray(m, float), 1)

    def part(self, seqs: list[int]) -> "Means":
        """An empty accumulator for some of the sequences, to be filled elsewhere and merged."""
        docs = {seq: self._docs[seq] for seq in seqs}
        return Means(docs, {doc: self._sizes[doc] for doc in docs.values()})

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
        self._sums = [old + new for old, new in zip(self._sums, (m > 0, x, m, x * x, x * m, m * m), strict=True)]

    def result(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The means, their standard errors and the sums of m. NaN where there is too little."""
        for doc in list(self._open):
            self._close(doc)
        d, x, m, xx, xm, mm = np.broadcast_arrays(*self._sums)
        with np.errstate(all="ignore"):
            ratio = x / m
            variance = np.where(d > 1, d / (d - 1) * np.maximum(0, xx - 2 * ratio * xm + ratio**2 * mm), np.nan)
            return ratio, np.sqrt(variance) / m, m
