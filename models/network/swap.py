"""Putting something else in the place of a part of some heads. Masks, ablation, patching and gradients are all this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor

from attnwh.models.tap.passes import AttentionPart, Editor


@dataclass(frozen=True)
class Swap:
    """Which part of a head goes, for what, and where. By default its output goes, for 0, at every token.

    `stand_ins` has for each layer a tensor for each time that it attends, [batch, head, token, width or key], whose
    batch and token may be left to broadcast. `at` is [batch, token].
    """

    part: AttentionPart = "output"
    stand_ins: Mapping[int, Sequence[Tensor]] | None = None
    at: Tensor | None = None

    def editor(self, gates: Mapping[int, Tensor]) -> Editor:
        """What moves the heads of some layers towards their stand-ins: all the way where a gate is 1.

        A layer's gates are [group, head], for a batch that is as many equal groups of sequences.
        """
        turns = {
            layer: cycle(self.stand_ins[layer] if self.stand_ins else [torch.zeros(1, 1, 1, 1)]) for layer in gates
        }

        def edit(layer: int, own: Tensor) -> Tensor:
            if layer not in gates:
                return own
            share = gates[layer].repeat_interleave(len(own) // len(gates[layer]), 0)[:, :, None, None].to(own)
            if self.at is not None:
                share = share * _fitted(self.at[:, None, :, None], own)
            return torch.lerp(own, _fitted(next(turns[layer]), own), share)

        return edit


def _fitted(tensor: Tensor, own: Tensor) -> Tensor:
    """A tensor for a pass that may leave out the first tokens, and may hold several copies of the batch."""
    tensor = tensor[:, :, -own.shape[2] :, -own.shape[3] :].to(own)
    return tensor.repeat(len(own) // len(tensor), 1, 1, 1) if 1 < len(tensor) < len(own) else tensor
