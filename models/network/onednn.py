"""Faster matrix products on AMD processors with AVX-512, which oneDNN uses and torch's default, MKL, does not."""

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


def fast_products() -> AbstractContextManager[Any]:
    """A context in which float32 linear layers on the CPU use oneDNN, if that is faster. No model is changed."""
    return OneDnn() if _helps() else nullcontext()


@cache
def _helps() -> bool:
    processor = Path("/proc/cpuinfo")
    available = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"  # without that, oneDNN is the slower by a sixth
    if helps := available and is_wide and processor.exists() and "AuthenticAMD" in processor.read_text():
        # Each batch has a new shape. Kernels that were kept for them would pin hundreds of MB between its tensors.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
        os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    return helps


class OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and _suits(args[0], args[1]):
            return _linear(*args)
        if func is torch.addmm and not kwargs and args[0].ndim == 1 and _suits(args[1], args[2].T):  # GPT-2's Conv1D
            return _linear(args[1], args[2].T, args[0])
        return func(*args, **kwargs or {})


def _suits(x: Tensor, weight: Tensor) -> bool:
    return x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel() * len(weight) >= SMALLEST


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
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
        (x, weight), (of_x, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if of_x else None,
            _product(rows.T, x.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


_linear: Callable[..., Tensor] = _Linear.apply
