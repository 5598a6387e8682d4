"""One pass through a model, as the tap sees it: whom to show each layer's attention, and what to change in it."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from torch import Tensor

from attnwh.models.tap.blocks import Block, select_heads

AttentionPart = Literal["query", "key", "value", "pattern", "output"]
UNTAPPED = 0  # in the place of a layer's number, for an attention that is neither read nor edited


class Attention(Protocol):
    """A layer's attention to one batch. It lasts only while the layer is being read."""

    @property
    def value(self) -> Tensor:
        """[batch, head, token, width], also where heads share it."""

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        """A block of the weights, as [batch, head, row, key]."""


AttentionCallback = Callable[[int, Attention], None]  # called with each layer's number, from 1
# Given a layer's number and one part of all its heads, [batch, head, token, width or key], gives what replaces it.
Editor = Callable[[int, Tensor], Tensor]


class StopForward(Exception):
    """Raised by a reader to end a pass whose remaining layers are not needed."""


@dataclass(frozen=True)
class Pass:
    layers: deque[int]  # the numbers of those to come. Attention after them, as in a decoder, is left alone
    edits: Sequence[tuple[AttentionPart, Editor]] = ()
    read: AttentionCallback | None = None
    present: Any = True  # which rows are not padding, [batch, token], on the host

    def next(self) -> tuple["Pass", int]:
        """The layer whose attention comes now, and the pass to take it through."""
        layer = self.layers.popleft() if self.layers else UNTAPPED
        return Pass(deque()) if layer == UNTAPPED else self, layer

    def show(self, layer: int, attention: Attention) -> None:
        if self.read and not (self.layers and self.layers[0] == layer):  # once, where a layer makes two calls
            self.read(layer, attention)

    def changes(self, part: AttentionPart) -> bool:
        return any(edited == part for edited, _ in self.edits)

    def edited(self, part: AttentionPart, layer: int, tensor: Tensor) -> Tensor:
        for edited, edit in self.edits:
            if edited == part:
                tensor = edit(layer, tensor)
        return tensor


@dataclass(frozen=True)
class FullAttention:
    """Attention whose matrices exist whole."""

    pattern: Tensor
    value: Tensor

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        return select_heads(block.of(self.pattern), heads)

    def through(self, current: Pass, layer: int) -> Tensor:
        """Edit the pattern, show it to the reader, and give the heads' outputs."""
        edited = FullAttention(current.edited("pattern", layer, self.pattern), self.value)
        current.show(layer, edited)
        return current.edited("output", layer, edited.pattern.to(self.value.dtype) @ self.value)
