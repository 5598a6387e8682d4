"""Counting what an ingest asks of the host: its Python calls, and the operations that would wait for a GPU."""

import gc
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode

# On a GPU, each of these brings values to the host, or needs them to know its result's size.
DOWNLOADS = {"cpu", "item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "masked_select", "unique", "bincount", "masked_scatter"}
UPLOADS = {"tensor", "as_tensor"}  # a copy from ordinary memory first waits for the GPU's queue


class Waits(TorchFunctionMode):
    """Counts the operations that would wait for a GPU, by name, though it runs them on a CPU."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_sized_by_values = name in SIZED_BY_VALUES or (name == "repeat_interleave" and "output_size" not in kwargs)
        if name in DOWNLOADS or is_sized_by_values or (name in UPLOADS and "device" in kwargs):
            self.counts[name] += 1
        elif name in ("__getitem__", "__setitem__") and _has_mask(args[1]):
            self.counts["boolean index"] += 1
        elif name == "to" and getattr(args[0], "came_from_numpy", False):
            self.counts["upload"] += 1
        return func(*args, **kwargs)

    def __enter__(self):
        self._from_numpy = torch.from_numpy

        def marked(array):
            tensor = self._from_numpy(array)
            tensor.came_from_numpy = True
            return tensor

        torch.from_numpy = marked
        return super().__enter__()

    def __exit__(self, *failure):
        torch.from_numpy = self._from_numpy
        return super().__exit__(*failure)


def _has_mask(index):
    indices = index if isinstance(index, tuple) else (index,)
    return any(isinstance(each, torch.Tensor) and each.dtype == torch.bool for each in indices)


@contextmanager
def python_calls():
    """Give a list that gains its thread for each call of a Python or built-in function, here or in a new thread."""
    calls = []

    def profile(frame, event, argument):
        if event in ("call", "c_call"):
            calls.append(threading.get_ident())

    gc.disable()  # a collection calls whatever callbacks and finalisers are due
    threading.setprofile(profile)
    sys.setprofile(profile)
    try:
        yield calls
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
        gc.enable()
