"""Each head's slice of its layer's output projection, found without knowing where a family keeps it."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Conv1D

from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.support import AttnwhError

SCALE = 256  # of the inputs that a projection is read with, so that in half precision no bias swamps a weight


class Projections:
    """Marks the heads' outputs with a NaN, and sees which linear module the mark reaches first."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._modules: dict[int, tuple[nn.Module, Tensor]] = {}  # each with an input that it was given
        self.reshaped = False  # whether the outputs are gated or normalised on their way there
        if network.config.model_type == "xlnet":  # whose projection is no module
            return
        inputs, marked = Inputs.sample(network.device), dict[int, Tensor]()

        def mark(layer: int, outputs: Tensor) -> Tensor:
            marked[layer] = outputs[0].transpose(0, 1).flatten(1)
            return torch.cat([outputs[:, :, :-1], outputs[:, :, -1:] + torch.nan], dim=2)

        def watch(module: nn.Module, given: tuple[Tensor, ...]) -> Any:
            if not (marked and given and given[0].isnan().any()):
                return None
            layer, outputs = marked.popitem()
            if given[0].numel() == outputs.numel() and given[0].shape[-1] == outputs.shape[-1]:
                self._modules[layer] = module, given[0].nan_to_num()
                self.reshaped |= not torch.equal(given[0].reshape(outputs.shape)[:-1].cpu(), outputs[:-1].cpu())
            return given[0].nan_to_num(), *given[1:]

        with torch.inference_mode(), ExitStack() as hooks:
            for module in network.body.modules():
                if isinstance(module, nn.Linear | Conv1D) or hasattr(module, "base_layer"):  # the last has an adapter
                    hooks.enter_context(module.register_forward_pre_hook(watch))
            leaked = network.intact.editing("output", mark).run_body(inputs)[0].isnan().any()
        if leaked or self._modules.keys() != network.layers.keys():
            raise AttnwhError(
                f"A {network.config.model_type} model has no one projection of a layer's heads, and --kind norm needs "
                "it. Use another --kind."
            )

    def of(self, layer: int) -> Tensor:
        """[head, value, width]. It is read off what the module does, so adapters and quantisation count."""
        if not self._modules:
            own: Tensor = self._network.body.layer[layer - 1].rel_attn.o
            return own.permute(1, 2, 0).float()
        module, given = self._modules[layer]
        basis = torch.eye(given.shape[-1] + 1, given.shape[-1], dtype=given.dtype, device=given.device)
        with torch.inference_mode():
            images: Tensor = module(basis[None] * SCALE)[0].float()
        return ((images[:-1] - images[-1]) / SCALE).view(self._network.layers[layer].heads, -1, images.shape[1])
