"""Keeping a long ingest's memory from growing, and recognising out-of-memory errors."""

import ctypes
import errno
import sys

import pyarrow as pa

# How libraries say that memory has run out.
WORDINGS = (
    "out of memory",  # CUDA, ROCm and MPS
    "_alloc_failed",  # cuBLAS, cuSOLVER and the like, as in CUBLAS_STATUS_ALLOC_FAILED
    "_allocation_failed",  # cuDNN
    "invalid buffer size",  # MPS, about one tensor that is too large for the device
    "can't allocate memory",  # torch on a CPU
    "not enough memory",  # the same on Windows
    "cannot allocate memory",  # the system, as when weights are mapped into memory
    "paging file is too small",  # the same on Windows
    "std::bad_alloc",  # C++
    "bad allocation",  # the same on Windows
)
DUCKDB_WORDING = "Out of Memory Error"  # it may arrive wrapped in an error of Arrow's or of attnwh's


def release() -> None:
    """Return freed memory to the system. The model and the writers keep separate pools, which would add up."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)


def ran_out(error: BaseException) -> bool:
    """Return whether an error means that memory ran out. Few libraries have a class for that, so read the text."""
    if isinstance(error, MemoryError) or DUCKDB_WORDING in str(error):
        return True
    if isinstance(error, OSError) and error.filename:  # the text includes the file's name, which could say anything
        return error.errno == errno.ENOMEM
    return isinstance(error, RuntimeError | OSError) and any(wording in str(error).lower() for wording in WORDINGS)
