"""The tap for models that bypass transformers' attention interface: XLNet, MPNet, DeBERTa, BLOOM and others.

However a model computes its scores, it ends by multiplying a softmax with the values. This watches torch's
operations for that product. The matrices are whole, and the queries and keys are out of reach.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnwh.models.tap.passes import FullAttention, Pass

KEEPS_WEIGHTS = {"dropout", "to", "type", "type_as", "float", "view", "reshape", "contiguous", "__getitem__"}


class FallbackTap(TorchFunctionMode):
    def __init__(self, current: Pass, batch: int, tokens: int, source_tokens: int) -> None:
        super().__init__()
        self.current, self.batch, self.tokens, self.keys = current, batch, tokens, (tokens, source_tokens)
        self.weights: Tensor | None = None  # the latest softmax, or what has been made of it

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        # While a model generates it has more keys than rows, and then nobody reads.
        if (
            self.weights is not None
            and (self.weights.shape[-1] in self.keys or not self.current.read)
            and self.current.layers
        ):
            if name in ("matmul", "__matmul__", "bmm") and args[0] is self.weights:
                return self._product(*args)
            if name == "einsum" and len(args) == 3 and args[1] is self.weights and self.weights.ndim == 4:
                return self._einsum(*args)
        result = func(*args, **kwargs or {})
        followed = name in KEEPS_WEIGHTS and bool(args) and args[0] is self.weights
        if (followed or name == "softmax") and isinstance(result, Tensor) and result.shape[-2:-1] == (self.tokens,):
            self.weights = result  # which may still have a sink's column
        return result

    def _product(self, weights: Tensor, value: Tensor) -> Tensor:
        """The heads may be folded into the batch, and may share their values."""
        value = value.expand(*weights.shape[:-2], -1, -1)
        outputs = self._through(*(each.reshape(self.batch, -1, *each.shape[-2:]) for each in (weights, value)))
        return outputs.reshape(*weights.shape[:-1], -1)

    def _einsum(self, equation: str, weights: Tensor, value: Tensor) -> Tensor:
        of_weights, of_value, of_output = re.findall(r"\w+", equation)
        batch, head, row, key = of_weights
        (width,) = set(of_value) - {batch, head, key}
        outputs = self._through(weights, torch.einsum(f"{of_value}->{batch}{head}{key}{width}", value))
        return torch.einsum(f"{batch}{head}{row}{width}->{of_output}", outputs)

    def _through(self, weights: Tensor, value: Tensor) -> Tensor:
        (current, layer), self.weights = self.current.next(), None
        return FullAttention(weights, current.edited("value", layer, value)).through(current, layer)
