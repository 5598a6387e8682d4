"""Keeping a long ingest's memory flat."""

import ctypes
import sys

import pyarrow as pa


def release() -> None:
    """Hand freed memory back to the system. The model and the writers have pools of their own, which would add up."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
