"""Replacing one part of some heads, or some MLPs. Masks, ablation, patching and their gradients all do this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

import torch
from torch import Tensor, nn

from attnwh.models.network.hooks import on_output
from attnwh.models.network.inputs import Inputs
from attnwh.models.tap.passes import AttentionPart, Editor

# For each layer, how far its MLP and heads are swapped, as [group, MLP then heads]. A gate of 0 keeps one as it is,
# and 1 replaces it. The batch consists of that many groups of sequences, all of one size.
Gates = Mapping[int, Tensor]
MLP = 0  # stands in place of a head's number, for the layer's MLP


@dataclass(frozen=True)
class Swap:
    """Which part of a head is replaced, with what, and at which tokens. By default its output becomes 0 everywhere.

    `replacements` has, for each layer, one tensor for each time that the layer attends. A tensor is
    [batch, head, token, width or key], and its batch and token axes may have size 1. `at` is [batch, token].
    `mlps` has, for each layer, the modules that give its MLP's output, each with a replacement [batch, token, width].
    """

    part: AttentionPart = "output"
    replacements: Mapping[int, Sequence[Tensor]] | None = None
    at: Tensor | None = None
    mlps: Mapping[int, Mapping[nn.Module, Tensor]] = field(default_factory=dict)

    def editor(self, gates: Gates) -> Editor:
        """Make the edit that blends heads with their replacements."""
        replacements = self.replacements
        if replacements is None:
            replacements = dict.fromkeys(gates, (torch.zeros(1, 1, 1, 1),))
        in_turn = {layer: cycle(replacements[layer]) for layer in gates if layer in replacements}

        def edit(layer: int, original: Tensor) -> Tensor:
            if layer not in in_turn:
                return original
            return self._blend(original, next(in_turn[layer]), gates[layer][:, 1 : 1 + original.shape[1]])

        return edit

    @contextmanager
    def mlp_hooks(self, gates: Gates, inputs: Inputs) -> Iterator[None]:
        """Blend MLPs with their replacements, in the pass over `inputs` that runs in this context."""

        def edit(layer: int, replacement: Tensor, original: Tensor) -> Tensor:
            return self._blend(original[:, None], replacement[:, None], gates[layer][:, [MLP]])[:, 0]

        with ExitStack() as hooks:
            for layer in self.mlps.keys() & gates.keys():
                for module, replacement in self.mlps[layer].items():
                    hooks.enter_context(on_output(module, partial(edit, layer, replacement), inputs.length))
            yield

    def _blend(self, original: Tensor, replacement: Tensor, gates: Tensor) -> Tensor:
        share = gates.repeat_interleave(len(original) // len(gates), 0)[:, :, None, None].to(original)
        if self.at is not None:
            share = share * _shaped_like(self.at[:, None, :, None], original)
        return torch.lerp(original, _shaped_like(replacement, original), share)


def _shaped_like(tensor: Tensor, original: Tensor) -> Tensor:
    """Fit a tensor to a pass that may leave out the first tokens, and may hold several copies of the batch."""
    tensor = tensor[:, :, -original.shape[2] :, -original.shape[3] :].to(original)
    return tensor.repeat(len(original) // len(tensor), 1, 1, 1) if 1 < len(tensor) < len(original) else tensor
