from typing import Any

import torch

from attnwh.ingest.model.adapters.base import Adapter, Inputs, Receiver
from attnwh.support import AttnwhError, first_line


class Generic(Adapter):
    """Any model that returns attentions; of an encoder-decoder, the encoder. It holds a batch's layers all at once."""

    padding = "never"  # not every architecture ignores it
    value_path = output_path = ""

    def __init__(self, model: Any) -> None:
        try:
            super().__init__(model)
            if model.config.is_encoder_decoder:
                self.body = model.get_encoder()
            ids = torch.arange(5, 12, device=self.device)[None]
            weights = self._run(self.body, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}).attentions
        except Exception as error:  # whatever an unknown model does when it is given text
            raise self._unsuitable(model, first_line(error)) from None
        self.layers, self.heads = len(weights), weights[0].shape[1]
        self.kv_heads = min(self.kv_heads, self.heads)

    @property
    def blocks(self) -> torch.nn.ModuleList:
        raise AttnwhError(
            f"attnwh does not know the insides of a {self.config.model_type} model, and this needs them. "
            "Use a family that docs/models.md lists, or add an adapter."
        )

    def attend(self, inputs: Inputs, receive: Receiver, last: int | None) -> Any:
        try:
            output = self._run(self.body if last else self.model, inputs)
        except ValueError as error:
            raise self._unsuitable(self.model, first_line(error)) from None
        for layer, weights in enumerate(output.attentions[:last], 1):
            receive(layer, weights)
        return output

    def _run(self, module: Any, inputs: Inputs) -> Any:
        with torch.inference_mode(), self.running():
            output = module(**inputs, output_attentions=True)
        layers = output.attentions
        batch, n = inputs["input_ids"].shape
        if not layers or any(a is None or a.shape != (batch, layers[0].shape[1], n, n) for a in layers):
            raise ValueError("it does not return a token-by-token matrix for each layer and head")
        if any(((a.float().sum(-1) - 1).abs() > 0.02).any() for a in layers):
            raise ValueError("the rows of its attention do not sum to 1")
        return output

    @staticmethod
    def _unsuitable(model: Any, reason: str) -> AttnwhError:
        return AttnwhError(
            f"A {model.config.model_type} model's attention cannot be stored: {reason}. Choose another --model."
        )
