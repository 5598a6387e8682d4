"""A temporary file that holds a shard's results until they can be written in the right order.

Results are produced by batch (longest sequences first), layer and tile, but the tables are sorted by head and seq.
"""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import sliced
from numpy.typing import NDArray

MOST_BYTES = 1 << 23  # the most that is read back into memory at once


class _Piece(NamedTuple):
    offset: int
    rows: int  # for each head
    dtype: np.dtype[Any]


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile("w+b", dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._pieces: dict[Hashable, dict[int, list[_Piece]]] = defaultdict(lambda: defaultdict(list))
        self._end = 0

    def put(self, key: Hashable, seq: int, piece: NDArray[Any]) -> None:
        """Append an array [head, row] to what a sequence has under `key`. Do not call this once reading has begun."""
        piece = np.ascontiguousarray(piece)
        self._pieces[key][seq].append(_Piece(self._end, piece.shape[1], piece.dtype))
        self._end += self._file.write(piece.view(np.uint8).data)

    def forget(self, seqs: Collection[int]) -> None:
        """Discard everything that was put for these sequences."""
        for by_seq in self._pieces.values():
            for seq in seqs:
                by_seq.pop(seq, None)

    def _count_rows(self, key: Hashable) -> int:
        return sum(piece.rows for pieces in self._pieces[key].values() for piece in pieces)

    def _read(self, key: Hashable, heads: range, rows: range) -> NDArray[Any]:
        """Read some heads and rows of the array [head, row] that a key's pieces form when joined in `seq` order.

        If `heads` has more than one head, `rows` must be all the rows.
        """
        pieces = [piece for _, of_seq in sorted(self._pieces[key].items()) for piece in of_seq]
        result = np.empty((len(heads), len(rows)), pieces[0].dtype)
        into, size = result.view(np.uint8), result.itemsize  # NumPy copies bytes faster than records
        at = -rows.start  # the row of the result at which the current piece starts
        for piece in pieces:
            start, stop = max(at, 0), min(at + piece.rows, len(rows))
            if start < stop:
                buffer = np.empty((len(heads), (stop - start) * size), np.uint8)
                with self._lock:
                    self._file.seek(piece.offset + (heads.start * piece.rows + start - at) * size)
                    self._file.readinto(buffer.data)
                into[:, start * size : stop * size] = buffer
            at += piece.rows
        return result

    def read_chunks(self, key: Hashable, heads: list[int]) -> Iterator[tuple[list[int], range, NDArray[Any]]]:
        """Read back everything under `key` in chunks of at most MOST_BYTES: several whole heads, or part of one head.

        Yields each chunk's heads, its rows, and its array [head, row].
        """
        rows = range(self._count_rows(key))
        item_size = max((pieces[0].dtype.itemsize for pieces in self._pieces[key].values()), default=1)
        items_per_chunk = MOST_BYTES // item_size
        heads_per_chunk = max(1, items_per_chunk // max(1, len(rows)))
        for some_heads in sliced(range(len(heads)), heads_per_chunk):
            for some_rows in sliced(rows, items_per_chunk):
                yield heads[some_heads.start : some_heads.stop], some_rows, self._read(key, some_heads, some_rows)

    def close(self) -> None:
        self._file.close()
