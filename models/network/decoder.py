"""An encoder-decoder as a causal model: its decoder, with the tap in one of each layer's two attentions.

`input_ids` and `attention_mask` are the decoder's, so whatever scores or edits a causal model serves it too. The source
comes beside them, as `encoder_input_ids` and `encoder_attention_mask`, and the encoder runs first, untapped.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import MoEModelOutput

from attnwh.models.network.anatomy import Anatomy, Inputs, examine
from attnwh.models.network.network import Network
from attnwh.models.network.onednn import fast_products
from attnwh.models.tap.passes import UNTAPPED
from attnwh.support import AttnwhError


def decoder_config(config: Any) -> Any:
    """A copy of an encoder-decoder's configuration, whose sizes are the decoder's."""
    own = copy.copy(config.get_text_config(decoder=True))
    own.num_hidden_layers = getattr(config, "num_decoder_layers", None) or own.num_hidden_layers
    return own


def source_inputs(ids: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
    return {"encoder_input_ids": ids, "encoder_attention_mask": torch.ones_like(ids) if mask is None else mask}


class Decoder(Network):
    def __init__(self, model: Any, stack: str) -> None:
        self.stack = stack
        super().__init__(model)
        self.causal = True

    def _body(self) -> Any:
        return self.model.get_decoder()

    def _examined(self) -> Anatomy:
        both = examine(self.model, self.body, decoder_config(self.model.config), self.device, self._for_body)
        layers = list(both.layers.values())
        if [layer.visibility.causal for layer in layers] != [True, False] * (len(layers) // 2):
            raise AttnwhError(
                f"The decoder of a {self.model.config.model_type} model does not attend to itself and to the source "
                "by turns, so the two cannot be told apart. Choose another --model."
            )
        own = layers[self.stack == "cross" :: 2]
        return replace(both, depth=len(own), layers=dict(enumerate(own, 1)))

    def _calls(self, layer: int) -> list[int]:
        return [UNTAPPED, layer] if self.stack == "cross" else [layer, UNTAPPED]

    def ready(self, inputs: Inputs) -> Inputs:
        """The inputs with the encoder's states. Without a source, as in a `sample`, the text stands for it too."""
        if "encoder_hidden_states" in inputs:
            return inputs
        inputs = {**source_inputs(inputs["input_ids"], inputs.get("attention_mask")), **inputs}
        with fast_products():
            ids, mask = inputs["encoder_input_ids"], inputs["encoder_attention_mask"]
            return inputs | {"encoder_hidden_states": self.model.get_encoder()(input_ids=ids, attention_mask=mask)[0]}

    def _for_body(self, inputs: Inputs) -> Inputs:
        return {name: given for name, given in self.ready(inputs).items() if name != "encoder_input_ids"}

    def _for_model(self, inputs: Inputs) -> Inputs:
        inputs = self.ready(inputs)
        return {
            # Mixture-of-experts models read this by attribute and the others by index. MoEModelOutput allows both.
            "encoder_outputs": MoEModelOutput(last_hidden_state=inputs["encoder_hidden_states"]),
            "attention_mask": inputs["encoder_attention_mask"],
            "decoder_input_ids": inputs["input_ids"],
            "decoder_attention_mask": inputs.get("attention_mask"),
        }

    def _for_generating(self, inputs: Inputs) -> Inputs:
        return {
            "input_ids": inputs["encoder_input_ids"],
            "attention_mask": inputs["encoder_attention_mask"],
            "decoder_input_ids": inputs["input_ids"],
        }

    def start_of(self, labels: list[int]) -> int:
        """The token that the decoder reads first. mBART's is the last of the labels, which names the language."""
        if not labels or not hasattr(self.model, "prepare_decoder_input_ids_from_labels"):
            return int(self.model.config.decoder_start_token_id)
        return int(self.model.prepare_decoder_input_ids_from_labels(torch.tensor([labels]))[0, 0])
