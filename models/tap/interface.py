"""The tap for models that use transformers' attention interface.

Such a model hands each layer's query, key, value and mask to one registered function. Ours gives blocks of query rows
to the model's own eager formula, so soft caps, sinks and biases stay the model's business, and no n x n tensor exists.
What nobody reads goes through fused attention.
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

NAME = "attnwh"
UNFUSED = ("softcap", "s_aux", "sinks")  # keywords that fused attention has no way to apply
_CURRENT: ContextVar[Pass | None] = ContextVar("attnwh_pass", default=None)


@contextmanager
def tapping(current: Pass) -> Iterator[None]:
    token = _CURRENT.set(current)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def _tap(module: nn.Module, *given: Any, **keywords: Any) -> tuple[Tensor, None]:
    current = _CURRENT.get() or Pass(deque())
    outputs = InterfaceAttention(module, *given, **keywords).through(*current.next())
    return outputs.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _tap)
AttentionMaskInterface.register(NAME, LazyMask)


class InterfaceAttention:
    """One layer's call of the attention function. Its tensors are [batch, head, token, width], a head per query."""

    def __init__(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **keywords: Any
    ) -> None:
        self.module, self.mask, self.keywords = module, attention_mask, keywords
        self.formula: Callable[..., Any] = inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]
        batch, self.heads, rows, _ = query.shape
        self.kv_heads = key.shape[1]
        self.query, self.key, self.value = query, self._for_each_head(key), self._for_each_head(value)
        self.all = Block(slice(0, batch), slice(0, rows), slice(0, key.shape[2]))
        self._made: list[tuple[Block, Tensor]] = []  # the outputs of the blocks that were read

    def _for_each_head(self, shared: Tensor) -> Tensor:
        return shared[:, :, None].expand(-1, -1, self.heads // shared.shape[1], -1, -1).flatten(1, 2)

    def through(self, current: Pass, layer: int) -> Tensor:
        """Make the pass's edits, show the layer to its reader, and give the heads' outputs."""
        self.query = current.edited("query", layer, self.query)
        self.key = current.edited("key", layer, self.key)
        self.value = current.edited("value", layer, self.value)
        if current.changes("pattern"):
            return FullAttention(self.weights(self.all), self.value).through(current, layer)
        current.show(layer, self)
        return current.edited("output", layer, self._output(current.present))

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        """A block of the weights. The formula gives its outputs too, which are kept for `_output`."""
        outputs, weights = self._attend(self.formula, block, heads)
        if outputs.shape[1] == self.heads:
            self._made.append((block, outputs))
        return weights

    def _output(self, present: Any) -> Tensor:
        """The heads' outputs: from the blocks that were read, if those cover every token that is `present`."""
        if not self._made:
            return self._joined(self._unread())
        missing = np.ones((self.all.sequences.stop, self.all.rows.stop), bool) & present
        for block, _ in self._made:
            missing[block.sequences, block.rows] = False
        return self._joined(self._unread() if missing.any() else self._made)

    def _joined(self, made: list[tuple[Block, Tensor]]) -> Tensor:
        if made[0][0] == self.all:
            return made[0][1]
        outputs = self.value.new_zeros((*self.query.shape[:3], self.value.shape[3]))
        for block, part in made:
            outputs[block.sequences, :, block.rows] = part
        return outputs

    def _unread(self) -> list[tuple[Block, Tensor]]:
        """The outputs without the weights: in one fused call if possible, else in blocks, fused if those can be."""
        supported = getattr(self.module, "attnwh_fuses", False)
        fuses = supported and all(self.keywords.get(name) is None for name in UNFUSED)
        lazy = isinstance(self.mask, LazyMask)
        # Given a mask, a bias, or values of another width than the keys, fused attention takes n x n memory too.
        plain = self.keywords.get("position_bias") is None and self.value.shape[3] == self.key.shape[3]
        if fuses and plain and (self.mask is None or (lazy and self.mask.is_implied)):
            keywords: dict[str, Any] = self.keywords | {"is_causal": lazy and self.mask.visibility.causal}
            stand_in: Any = _Heads(self.module, None)
            outputs, _ = sdpa_attention_forward(stand_in, self.query, self.key, self.value, None, **keywords)
            return [(self.all, outputs.transpose(1, 2))]
        function = partial(sdpa_attention_forward, is_causal=False) if fuses else self.formula
        return [(block, self._attend(function, block, None)[0]) for block in self._blocks()]

    def _blocks(self) -> Iterator[Block]:
        batch, rows, keys = self.all.sequences, self.all.rows.stop, self.all.keys.stop
        visibility = self.mask.visibility if isinstance(self.mask, LazyMask) and rows == keys else Visibility()
        step = visibility.rows_in_block(batch.stop * self.heads, keys, self.query.device)
        for start in range(0, rows, step):
            ends = np.array([start, min(rows, start + step) - 1])
            yield Block(
                batch, slice(start, ends[1] + 1), slice(visibility.first(ends)[0], visibility.last(ends, keys)[1] + 1)
            )

    def _attend(self, function: Callable[..., Any], block: Block, heads: list[int] | None) -> tuple[Tensor, Tensor]:
        def cut(given: Any) -> Any:
            if isinstance(given, LazyMask):
                return given.cut(block, self.query)
            if isinstance(given, Tensor) and given.ndim == 4:
                return select_heads(block.of(given), heads)
            return _of_heads(given, heads)

        query = select_heads(self.query[block.sequences, :, block.rows], heads)
        key, value = (select_heads(each[block.sequences, :, block.keys], heads) for each in (self.key, self.value))
        keywords = {name: cut(given) for name, given in self.keywords.items() if name != "is_causal"}  # the mask says
        outputs, weights = function(_Heads(self.module, heads), query, key, value, cut(self.mask), **keywords)
        return outputs.transpose(1, 2), weights

    def has_sinks(self) -> bool:
        """Whether a learned sink takes part of each row. It takes all of a row whose only key is far off."""
        one = Block(slice(0, 1), slice(0, 1), slice(0, 1))
        far = InterfaceAttention(
            self.module, self.query, self.key, self.value, self.query.new_full((1,) * 4, -1e4), **self.keywords
        )
        return bool((far.weights(one) < 0.5).any())


class _Heads:
    """An attention module as its formula sees it, cut down to some heads, each with keys and values of its own."""

    num_key_value_groups = 1

    def __init__(self, module: nn.Module, heads: list[int] | None) -> None:
        self._module, self._heads = module, heads

    def __getattr__(self, name: str) -> Any:
        return _of_heads(getattr(self._module, name), self._heads)


def _of_heads(given: Any, heads: list[int] | None) -> Any:
    """A vector holds a number for each head, such as its sink."""
    return select_heads(given, heads, axis=0) if isinstance(given, torch.Tensor) and given.ndim == 1 else given
