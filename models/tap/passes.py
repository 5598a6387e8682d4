"""One forward pass as the tap sees it: the callback that reads each layer's attention, and the edits to apply."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

from torch import Tensor

from attnwh.models.tap.blocks import Block, select_heads

AttentionPart = Literal["query", "key", "value", "pattern", "output"]
UNTAPPED = 0  # stands in place of a layer's number, for an attention call that is neither read nor edited


class Attention(Protocol):
    """One layer's attention over one batch. It is valid only until the callback that receives it returns."""

    @property
    def value(self) -> Tensor:
        """The value vectors, [batch, head, token, width]. Values that several heads share are repeated for each."""

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        """A block of the weights, as [batch, head, row, key]."""


# Called once for each layer, with the layer's number (from 1) and its attention.
AttentionCallback = Callable[[int, Attention], None]
# Takes a layer's number and one part of its attention, [batch, head, token, width or key], and returns the replacement.
Editor = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True)
class ScoreBias:
    """A number that some heads add to their scores from some rows to some keys, before the softmax."""

    amounts: Mapping[int, Tensor]  # by layer, for each head
    rows: Tensor  # [batch, row], true or false
    keys: Tensor  # [batch, key], true or false

    def for_block(self, layer: int, block: Block, visible: Tensor) -> Tensor:
        """Return a block of the bias. A row that sees no other key gets none, since it has no weight to move."""
        rows = self.rows[block.sequences, None, block.rows, None].to(visible.device)
        keys = self.keys[block.sequences, None, None, block.keys].to(visible.device)
        sees_others = (visible & ~keys).any(3, keepdim=True)
        return self.amounts[layer][:, None, None].to(visible.device) * (rows & sees_others & keys)


class StopForward(Exception):
    """Raised by a callback to end a forward pass whose remaining layers are not needed."""


@dataclass(frozen=True)
class Pass:
    """What the tap is to do during one forward pass."""

    # The layer number of each attention call that is still to come. Any later calls, such as a decoder's, are untapped.
    layers: deque[int]
    edits: Sequence[tuple[AttentionPart, Editor]] = ()
    read: AttentionCallback | None = None
    present: Any = True  # a NumPy mask [batch, token] of the tokens that are not padding, or True if there is none
    bias: ScoreBias | None = None
    sees_ahead: bool = False  # whether some tokens of a causal model see later ones, as the patches of a picture may

    def next_call(self) -> tuple["Pass", int]:
        """The pass that applies to the next attention call, and its layer. An untapped call gets an empty pass."""
        layer = self.layers.popleft() if self.layers else UNTAPPED
        if layer == UNTAPPED:
            return Pass(deque()), layer
        return self, layer

    def send_to_callback(self, layer: int, attention: Attention) -> None:
        """If a layer makes several attention calls, as differential attention does, only its last one is sent."""
        if self.read and not (self.layers and self.layers[0] == layer):
            self.read(layer, attention)

    def bias_in(self, layer: int) -> Callable[[Block, Tensor], Tensor] | None:
        """Return `ScoreBias.for_block` for a layer, or None if the layer has no bias."""
        return partial(self.bias.for_block, layer) if self.bias and layer in self.bias.amounts else None

    def has_edit(self, part: AttentionPart) -> bool:
        return any(edited_part == part for edited_part, _ in self.edits)

    def apply_edits(self, part: AttentionPart, layer: int, tensor: Tensor) -> Tensor:
        for edited_part, edit in self.edits:
            if edited_part == part:
                tensor = edit(layer, tensor)
        return tensor


@dataclass(frozen=True)
class FullAttention:
    """A layer's attention whose n x n matrices have already been computed."""

    pattern: Tensor
    value: Tensor

    def weights(self, block: Block, heads: list[int] | None = None) -> Tensor:
        return select_heads(block.of(self.pattern), heads)

    def run(self, current: Pass, layer: int) -> Tensor:
        """Apply the pass's edits, send the attention to its callback, and return the heads' outputs."""
        edited = FullAttention(current.apply_edits("pattern", layer, self.pattern), self.value)
        current.send_to_callback(layer, edited)
        return current.apply_edits("output", layer, edited.pattern.to(self.value.dtype) @ self.value)
