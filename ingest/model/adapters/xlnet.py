from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from attnwh.ingest.model.adapters.base import Adapter, Editor, Receiver


class XLNet(Adapter):
    """XLNet pads on the left, ends with its special tokens, and lays its states out [token, batch, width]."""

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

    @contextmanager
    def editing_heads(self, edit: Editor) -> Iterator[None]:
        """XLNet's output projection is a method, not a module, so it is wrapped instead of hooked."""

        def edited(layer: int, project: Any, states: Tensor, outputs: Tensor) -> Any:
            return project(states, edit(layer, outputs.transpose(0, 1)).transpose(0, 1))

        with ExitStack() as patches:
            for layer, block in enumerate(self.blocks, 1):
                attention = block.get_submodule("rel_attn")
                patches.enter_context(
                    patch.object(attention, "post_attention", partial(edited, layer, attention.post_attention))
                )
            yield
