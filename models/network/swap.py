"""Replacing one part of some heads with something else. Masks, ablation, patching and their gradients all do this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor

from attnwh.models.tap.passes import AttentionPart, Editor


@dataclass(frozen=True)
class Swap:
    """Which part of a head is replaced, with what, and at which tokens. By default its output becomes 0 everywhere.

    `replacements` has, for each layer, one tensor for each time that the layer attends. A tensor is
    [batch, head, token, width or key], and its batch and token axes may have size 1. `at` is [batch, token].
    """

    part: AttentionPart = "output"
    replacements: Mapping[int, Sequence[Tensor]] | None = None
    at: Tensor | None = None

    def editor(self, gates: Mapping[int, Tensor]) -> Editor:
        """Make the edit that blends heads with their replacements. A gate of 0 keeps a head, and 1 replaces it.

        A layer's gates are [group, head]. The batch consists of that many groups of sequences, all of one size.
        """
        zero = [torch.zeros(1, 1, 1, 1)]
        in_turn = {layer: cycle(self.replacements[layer] if self.replacements else zero) for layer in gates}

        def edit(layer: int, original: Tensor) -> Tensor:
            if layer not in gates:
                return original
            group_size = len(original) // len(gates[layer])
            share = gates[layer].repeat_interleave(group_size, 0)[:, :, None, None].to(original)
            if self.at is not None:
                share = share * _shaped_like(self.at[:, None, :, None], original)
            return torch.lerp(original, _shaped_like(next(in_turn[layer]), original), share)

        return edit


def _shaped_like(tensor: Tensor, original: Tensor) -> Tensor:
    """Fit a tensor to a pass that may leave out the first tokens, and may hold several copies of the batch."""
    tensor = tensor[:, :, -original.shape[2] :, -original.shape[3] :].to(original)
    return tensor.repeat(len(original) // len(tensor), 1, 1, 1) if 1 < len(tensor) < len(original) else tensor
