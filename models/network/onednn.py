"""Faster matrix products on AMD processors. oneDNN uses their AVX-512 instructions, and torch's MKL does not."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SMALLEST = 1 << 22  # multiplications. Below this, oneDNN's set-up costs more than it saves
ROWS_WORTH_A_COPY = 48  # oneDNN needs a copy of a transposed matrix, which takes as long as it saves on so many rows


def fast_products(device: torch.device | None = None) -> AbstractContextManager[Any]:
    """Return a context in which float32 linear layers on the CPU use oneDNN, if that is faster on this machine.

    The context adds a Python call to every operation, so it does nothing for a model on another `device`.
    """
    on_cpu = device is None or device.type == "cpu"
    return OneDnn() if on_cpu and _is_faster() else nullcontext()


@cache
def _is_faster() -> bool:
    processor = Path("/proc/cpuinfo")
    available = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # Without AVX-512, oneDNN is a sixth slower.
    faster = available and has_avx512 and processor.exists() and "AuthenticAMD" in processor.read_text()
    if faster:
        # Each batch has a new shape. Caching a kernel for each would fragment the heap and waste hundreds of MB.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
        os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    return faster


class OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and _is_worthwhile(args[0], args[1]):
            return _linear(*args)
        if (
            func is torch.addmm and not kwargs and args[0].ndim == 1 and _is_worthwhile(args[1], args[2].T)
        ):  # GPT-2's Conv1D
            return _linear(args[1], args[2].T, args[0])
        return func(*args, **kwargs or {})


def _is_worthwhile(x: Tensor, weight: Tensor) -> bool:
    return x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel() * len(weight) >= SMALLEST


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.is_contiguous() and x.shape[:-1].numel() < ROWS_WORTH_A_COPY:
        return x @ weight.T if bias is None else x @ weight.T + bias
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if any(context.needs_input_grad):
            context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if for_x else None,
            _product(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


_linear: Callable[..., Tensor] = _Linear.apply
