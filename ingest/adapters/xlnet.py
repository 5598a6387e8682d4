from typing import Any

from torch import Tensor

from attnwh.ingest.adapters.base import Adapter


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
