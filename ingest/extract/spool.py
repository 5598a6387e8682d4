"""Holding a shard's results on disk. They are made by length and layer, and written by head and seq."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile("w+b", dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._blocks: dict[Hashable, dict[int, tuple[int, tuple[int, ...], np.dtype[Any]]]] = defaultdict(dict)
        self._end = 0

    def put(self, key: Hashable, seq: int, block: NDArray[Any]) -> None:
        """Keep one sequence's [head, row] block. Every `put` comes before the first `take`."""
        self._blocks[key][seq] = (self._end, block.shape, block.dtype)
        self._end += self._file.write(np.ascontiguousarray(block).view(np.uint8).data)

    def take(self, key: Hashable) -> NDArray[Any]:
        """The blocks under a key as one [head, row], in `seq` order."""
        blocks = [block for _, block in sorted(self._blocks[key].items())]
        whole = np.empty((blocks[0][1][0], sum(shape[1] for _, shape, _ in blocks)), blocks[0][2])
        into, at = whole.view(np.uint8), 0  # as bytes, which NumPy copies faster than records
        for offset, (heads, rows), dtype in blocks:
            block = np.empty((heads, rows * dtype.itemsize), np.uint8)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(block.data)
            into[:, at : at + block.shape[1]] = block
            at += block.shape[1]
        return whole

    def close(self) -> None:
        self._file.close()
