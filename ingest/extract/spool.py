"""Holding a shard's results on disk. They are made by length, layer and tile, and written by head and seq."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import sliced
from numpy.typing import NDArray

MOST_BYTES = 1 << 23  # of all heads together, at a time


class _Piece(NamedTuple):
    offset: int
    rows: int  # for each head
    kind: np.dtype[Any]


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile("w+b", dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._pieces: dict[Hashable, dict[int, list[_Piece]]] = defaultdict(lambda: defaultdict(list))
        self._end = 0

    def put(self, key: Hashable, seq: int, piece: NDArray[Any]) -> None:
        """Keep a sequence's next [head, row]. Every `put` comes before the first reading."""
        piece = np.ascontiguousarray(piece)
        self._pieces[key][seq].append(_Piece(self._end, piece.shape[1], piece.dtype))
        self._end += self._file.write(piece.view(np.uint8).data)

    def forget(self, seqs: Collection[int]) -> None:
        for by_seq in self._pieces.values():
            for seq in seqs:
                by_seq.pop(seq, None)

    def rows(self, key: Hashable) -> int:
        return sum(piece.rows for pieces in self._pieces[key].values() for piece in pieces)

    def _take(self, key: Hashable, heads: range, rows: range) -> NDArray[Any]:
        """A part of the [head, row] that the pieces under a key make, in `seq` order. Several heads take all rows."""
        pieces = [piece for _, own in sorted(self._pieces[key].items()) for piece in own]
        whole = np.empty((len(heads), len(rows)), pieces[0].kind)
        into, size, at = whole.view(np.uint8), whole.itemsize, -rows.start  # NumPy copies bytes faster than records
        for piece in pieces:
            start, stop = max(at, 0), min(at + piece.rows, len(rows))
            if start < stop:
                found = np.empty((len(heads), (stop - start) * size), np.uint8)
                with self._lock:
                    self._file.seek(piece.offset + (heads.start * piece.rows + start - at) * size)
                    self._file.readinto(found.data)
                into[:, start * size : stop * size] = found
            at += piece.rows
        return whole

    def in_parts(self, key: Hashable, heads: list[int]) -> Iterator[tuple[list[int], range, NDArray[Any]]]:
        """The [head, row] under a key, in parts that are small enough to hold: some heads whole, or some of one."""
        rows = range(self.rows(key))
        most = MOST_BYTES // max((own[0].kind.itemsize for own in self._pieces[key].values()), default=1)
        for some in sliced(range(len(heads)), max(1, most // max(1, len(rows)))):
            for part in sliced(rows, most):
                yield heads[some.start : some.stop], part, self._take(key, some, part)

    def close(self) -> None:
        self._file.close()
