"""The tap for models that use transformers' attention interface.

Such a model passes each layer's query, key, value and mask to one registered function, and attnwh registers its own.
That function calls the model's eager attention formula on one block of query rows at a time. Soft caps, sinks and
biases are therefore applied by the model's own code, and no n x n tensor is ever in memory. A layer whose weights are
not read uses fused attention, which is faster.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from attnwh.models.tap.blocks import Block, Visibility, select_heads
from attnwh.models.tap.lazy_mask import LazyMask
from attnwh.models.tap.passes import FullAttention, Pass

NAME = "attnwh"  # under which the tap is registered with transformers
EAGER_ONLY = ("softcap", "s_aux", "sinks")  # keyword arguments that fused attention cannot apply
_CURRENT: ContextVar[Pass | None] = ContextVar("attnwh_pass", default=None)


@contextmanager
def tapping(current: Pass) -> Iterator[None]:
    """Apply `current` to the attention calls that are made inside the `with` block."""
    token = _CURRENT.set(current)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def _attention_function(module: nn.Module, *args: Any, **keywords: Any) -> tuple[Tensor, None]:
    current, layer = (_CURRENT.get() or Pass(deque())).next_call()
    outputs = InterfaceAttention(module, *args, **keywords).run(current, layer)
    return outputs.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention_function)
AttentionMaskInterface.register(NAME, LazyMask)


class InterfaceAttention:
    """One layer's call of the attention function, whose weights are computed only when they are asked for.

    Its tensors are [batch, head, token, width]. Keys and values that several heads share are repeated for each.
    """

    def __init__(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **keywords: Any
    ) -> None:
        self.module, self.mask, self.keywords = module, attention_mask, keywords
        self.formula: Callable[..., Any] = inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]
        batch, self.heads, rows, _ = query.shape
        self.kv_heads = key.shape[1]
        self.query, self.key, self.value = query, self._repeat_for_each_head(key), self._repeat_for_each_head(value)
        self.full_block = Block(slice(0, batch), slice(0, rows), slice(0, key.shape[2]))
        self._saved_outputs: list[tuple[Block, Tensor]] = []  # of the blocks whose weights were read
        self._bias: Callable[[Block, Tensor], Tensor] | None = None
        self._sees_ahead = False

    def _repeat_for_each_head(self, shared: Tensor) -> Tensor:
        return shared[:, :, None].expand(-1, -1, self.heads // shared.shape[1], -1, -1).flatten(1, 2)

    def run(self, current: Pass, layer: int) -> Tensor:
        """Apply the pass's edits, send the attention to its callback, and return the heads' outputs."""
        self._bias, self._sees_ahead = current.bias_in(layer), current.sees_ahead
        self.query = current.apply_edits("query", layer, self.query)
        self.key = current.apply_edits("key", layer, self.key)
        self.value = current.apply_edits("value", layer, self.value)
        if current.has_edit("pattern"):
            return FullAttention(self.weights(self.full_block), self.value).run(current, layer)
        current.send_to_callback(layer, self)
        return current.apply_edits("output", layer, self._outputs(current.present))

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        """A block of the weights. The formula computes the block's outputs too, and they are saved for reuse."""
        outputs, weights = self._attend(self.formula, block, heads)
        if outputs.shape[1] == self.heads:
            self._saved_outputs.append((block, outputs))
        return weights

    def _outputs(self, present: Any) -> Tensor:
        """The heads' outputs. The saved ones are used if they cover every token that is `present` (not padding)."""
        if not self._saved_outputs:
            return self._join(self._compute_outputs())
        missing = np.ones((self.full_block.sequences.stop, self.full_block.rows.stop), bool) & present
        for block, _ in self._saved_outputs:
            missing[block.sequences, block.rows] = False
        return self._join(self._compute_outputs() if missing.any() else self._saved_outputs)

    def _join(self, by_block: list[tuple[Block, Tensor]]) -> Tensor:
        first_block, first_outputs = by_block[0]
        if first_block == self.full_block:
            return first_outputs
        joined = self.value.new_zeros((*self.query.shape[:3], self.value.shape[3]))
        for block, outputs in by_block:
            joined[block.sequences, :, block.rows] = outputs
        return joined

    def _compute_outputs(self) -> list[tuple[Block, Tensor]]:
        """Compute the outputs when the weights are not needed: in one fused call if possible, or else by blocks."""
        supports_fused = getattr(self.module, "attnwh_fuses", False)
        can_fuse = supports_fused and all(self.keywords.get(name) is None for name in EAGER_ONLY)
        is_lazy = isinstance(self.mask, LazyMask)
        # Even fused attention takes n x n memory if it has a mask, a bias, or values of another width than the keys.
        has_bias = self._bias is not None or self.keywords.get("position_bias") is not None
        is_plain = not has_bias and self.value.shape[3] == self.key.shape[3]
        if can_fuse and is_plain and (self.mask is None or (is_lazy and self.mask.is_implied)):
            keywords: dict[str, Any] = self.keywords | {"is_causal": is_lazy and self.mask.visibility.causal}
            module: Any = _ModuleProxy(self.module, None)
            outputs, _ = sdpa_attention_forward(module, self.query, self.key, self.value, None, **keywords)
            return [(self.full_block, outputs.transpose(1, 2))]
        function = partial(sdpa_attention_forward, is_causal=False) if can_fuse else self.formula
        return [(block, self._attend(function, block, None)[0]) for block in self._blocks()]

    def _blocks(self) -> Iterator[Block]:
        """Split the rows into blocks, each with only the keys that its rows can see."""
        sequences, rows, keys = self.full_block.sequences, self.full_block.rows.stop, self.full_block.keys.stop
        is_regular = isinstance(self.mask, LazyMask) and rows == keys and not self._sees_ahead
        visibility = self.mask.visibility if is_regular else Visibility()
        step = visibility.rows_in_block(sequences.stop * self.heads, keys, self.query.device)
        for start in range(0, rows, step):
            stop = min(rows, start + step)
            end_rows = np.array([start, stop - 1])
            first_key, last_key = visibility.first(end_rows)[0], visibility.last(end_rows, keys)[1]
            yield Block(sequences, slice(start, stop), slice(first_key, last_key + 1))

    def _attend(self, function: Callable[..., Any], block: Block, heads: list[int] | None) -> tuple[Tensor, Tensor]:
        """Call an attention function on one block of some heads, and return its outputs and its weights."""

        def narrow(argument: Any) -> Any:
            if isinstance(argument, LazyMask):
                return argument.for_block(block, self.query)
            if isinstance(argument, Tensor) and argument.ndim == 4:
                return select_heads(block.of(argument), heads)
            return _select_heads_of_vector(argument, heads)

        query = select_heads(self.query[block.sequences, :, block.rows], heads)
        key = select_heads(self.key[block.sequences, :, block.keys], heads)
        value = select_heads(self.value[block.sequences, :, block.keys], heads)
        # `is_causal` is dropped, since the block's mask already hides the later tokens.
        keywords = {name: narrow(argument) for name, argument in self.keywords.items() if name != "is_causal"}
        mask = narrow(self.mask)
        if self._bias:
            mask = query.new_zeros(1, 1, 1, 1) if mask is None else mask
            visible = mask > torch.finfo(mask.dtype).min
            mask = mask + select_heads(self._bias(block, visible), heads).to(mask.dtype)
        outputs, weights = function(_ModuleProxy(self.module, heads), query, key, value, mask, **keywords)
        return outputs.transpose(1, 2), weights

    def has_sinks(self) -> bool:
        """Whether the layer has a learned sink, which takes a share of each row's weight.

        The test is a row with a single key, whose score is made very low. Without a sink, that key still gets weight 1.
        """
        low_score = self.query.new_full((1, 1, 1, 1), -1e4)
        trial = InterfaceAttention(self.module, self.query, self.key, self.value, low_score, **self.keywords)
        first_cell = Block(slice(0, 1), slice(0, 1), slice(0, 1))
        return bool((trial.weights(first_cell) < 0.5).any())


class _ModuleProxy:
    """Stands in for an attention module in its eager formula, as if the module had only `heads`."""

    num_key_value_groups = 1  # shared keys and values have already been repeated for each head

    def __init__(self, module: nn.Module, heads: list[int] | None) -> None:
        self._module, self._heads = module, heads

    def __getattr__(self, name: str) -> Any:
        return _select_heads_of_vector(getattr(self._module, name), self._heads)


def _select_heads_of_vector(value: Any, heads: list[int] | None) -> Any:
    """A tensor with one axis holds a number for each head, such as its sink. Anything else is returned unchanged."""
    if isinstance(value, torch.Tensor) and value.ndim == 1:
        return select_heads(value, heads, axis=0)
    return value
