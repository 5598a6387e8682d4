from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from attnwh.ingest.adapters.base import Adapter, Receiver


class XLNet(Adapter):
    """It pads on the left, ends with its special tokens, and lays its states out [token, batch, width]."""

    model_types = ("xlnet",)
    blocks_path = "layer"
    attention_path = "rel_attn.dropout"  # the one module that the weights pass through
    padding = "left"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.config.use_mems_eval = self.config.use_mems_train = False

    @property
    def has_types(self) -> bool:
        return True

    def weights_in(self, output: Any) -> Tensor | None:
        return output if output.ndim == 4 else None  # the layer's output passes through it too

    def watching_values(self, receive: Receiver) -> AbstractContextManager[None]:
        def hook(layer: int, arguments: Any) -> None:
            receive(
                layer, torch.einsum("ibh,hnd->bnid", arguments[0], self.blocks[layer - 1].get_parameter("rel_attn.v"))
            )

        return self.hooked("rel_attn", hook, before=True)

    def output_weights(self, layer: int) -> Tensor:
        weight: Tensor = self.blocks[layer - 1].get_parameter("rel_attn.o")
        return weight.permute(1, 2, 0)
