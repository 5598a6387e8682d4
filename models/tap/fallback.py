"""The tap for models that bypass transformers' attention interface: XLNet, MPNet, DeBERTa, BLOOM and others.

However a model computes its scores, it ends by multiplying the output of a softmax with the values. This module watches
torch's operations for that product. It always works on full matrices, and has no access to the queries and keys.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnwh.models.tap.blocks import Block
from attnwh.models.tap.passes import FullAttention, Pass

# The operations that a model may apply to its weights between the softmax and the product with the values.
KEEPS_WEIGHTS = {"dropout", "to", "type", "type_as", "float", "view", "reshape", "contiguous", "__getitem__"}


class FallbackTap(TorchFunctionMode):
    def __init__(self, current: Pass, batch: int, tokens: int, source_tokens: int) -> None:
        super().__init__()
        self.current, self.batch, self.tokens = current, batch, tokens
        self.key_counts = (tokens, source_tokens)  # of self-attention, and of cross-attention
        self.weights: Tensor | None = None  # the latest softmax output, followed through KEEPS_WEIGHTS

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        # The number of keys is checked only if there is a callback. A model that generates has more keys than rows.
        if (
            self.weights is not None
            and (self.weights.shape[-1] in self.key_counts or not self.current.read)
            and self.current.layers
        ):
            if name in ("matmul", "__matmul__", "bmm") and args[0] is self.weights:
                return self._tapped_matmul(*args)
            if name == "einsum" and len(args) == 3 and args[1] is self.weights and self.weights.ndim == 4:
                return self._tapped_einsum(*args)
        result = func(*args, **kwargs or {})
        keeps_weights = name in KEEPS_WEIGHTS and bool(args) and args[0] is self.weights
        if (
            (keeps_weights or name == "softmax")
            and isinstance(result, Tensor)
            and result.shape[-2:-1] == (self.tokens,)
        ):
            self.weights = result  # only the rows are checked, since a learned sink may still have a column here
        return result

    def _tapped_matmul(self, weights: Tensor, value: Tensor) -> Tensor:
        """The model may have folded the heads into the batch axis, and several heads may share their values."""
        value = value.expand(*weights.shape[:-2], -1, -1)
        outputs = self._run(self._with_head_axis(weights), self._with_head_axis(value))
        return outputs.reshape(*weights.shape[:-1], -1)

    def _with_head_axis(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(self.batch, -1, *tensor.shape[-2:])

    def _tapped_einsum(self, equation: str, weights: Tensor, value: Tensor) -> Tensor:
        """The values and the output may have their axes in any order, which the equation tells."""
        weight_axes, value_axes, output_axes = re.findall(r"\w+", equation)
        batch, head, row, key = weight_axes
        (width,) = set(value_axes) - {batch, head, key}
        outputs = self._run(weights, torch.einsum(f"{value_axes}->{batch}{head}{key}{width}", value))
        return torch.einsum(f"{batch}{head}{row}{width}->{output_axes}", outputs)

    def _run(self, weights: Tensor, value: Tensor) -> Tensor:
        self.weights = None
        current, layer = self.current.next_call()
        if bias := current.bias_in(layer):
            whole = Block(slice(None), slice(None), slice(None))
            weights = (weights.float().log() + bias(whole, weights > 0)).softmax(3).to(weights.dtype)
        return FullAttention(weights, current.apply_edits("value", layer, value)).run(current, layer)
