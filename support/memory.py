"""Keeping a long ingest's memory flat, and telling when it has run out."""

import ctypes
import errno
import sys

import pyarrow as pa

WORDINGS = (
    "out of memory",  # CUDA, ROCm and MPS
    "_alloc_failed",  # cuBLAS, cuSOLVER and the like, as in CUBLAS_STATUS_ALLOC_FAILED
    "_allocation_failed",  # cuDNN
    "invalid buffer size",  # MPS, of one tensor that is too large for the device
    "can't allocate memory",  # torch on a CPU
    "not enough memory",  # the same on Windows
    "cannot allocate memory",  # the system, as when weights are mapped into memory
    "paging file is too small",  # the same on Windows
    "std::bad_alloc",  # C++
    "bad allocation",  # the same on Windows
)
DUCKDB_WORDING = "Out of Memory Error"  # which reaches us as an error of DuckDB's, of Arrow's or of our own


def release() -> None:
    """Hand freed memory back to the system. The model and the writers have pools of their own, which would add up."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def ran_out(error: BaseException) -> bool:
    """Whether an error is for lack of memory. Few libraries have a class for that, so this goes by their words."""
    if isinstance(error, MemoryError) or DUCKDB_WORDING in str(error):
        return True
    if isinstance(error, OSError) and error.filename:  # whose name may be any words at all
        return error.errno == errno.ENOMEM
    return isinstance(error, RuntimeError | OSError) and any(wording in str(error).lower() for wording in WORDINGS)
