"""Keeping a long ingest's memory flat, and telling when it has run out."""

import ctypes
import re
import sys

import pyarrow as pa


def release() -> None:
    """Hand freed memory back to the system. The model and the writers have pools of their own, which would add up."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def ran_out(error: BaseException) -> bool:
    """Whether an error is for lack of memory. torch has a class for that only on a GPU."""
    said = isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory", str(error))
    return isinstance(error, MemoryError) or bool(said)
