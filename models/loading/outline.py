"""A model as its configuration describes it. That is enough to estimate a run's size without loading the weights."""

from dataclasses import dataclass
from typing import Any

import transformers

from attnwh.models.loading.embedders import Embedder
from attnwh.models.loading.tasks import has_decoder, task_of
from attnwh.models.model import why_limited
from attnwh.models.network.decoder import decoder_config
from attnwh.models.network.lengths import longest_input
from attnwh.models.tokenizer import Tokenizer
from attnwh.support import AttnwhError


@dataclass(frozen=True)
class Outline:
    tokenizer: Tokenizer
    config: Any  # of the stack whose attention is stored: the encoder, the decoder, or the whole model
    causal: bool
    max_tokens: int | None
    has_decoder: bool  # whether it is an encoder-decoder that can generate text
    why_limited: str  # a sentence that explains an unexpectedly low `max_tokens`, or else empty

    @classmethod
    def of(cls, config: Any, tokenizer: Tokenizer, embedder: Embedder | None, stack: str | None) -> "Outline":
        decodes = stack in ("decoder", "cross")
        if decodes:
            stack_config = decoder_config(config)
        else:
            stack_config = config if config.is_encoder_decoder else config.get_text_config()
        can_be_causal = task_of(config) == "causal" or type(stack_config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_encoder = config.is_encoder_decoder or type(stack_config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = decodes or (can_be_causal and not is_encoder and config.model_type != "xlnet")
        positions = longest_input(stack_config)
        limit = min(filter(None, [positions, embedder.max_tokens if embedder else None]), default=None)
        why = why_limited(limit, stack_config, embedder, positions) if limit else ""
        return cls(tokenizer, stack_config, causal, limit, has_decoder(config), why)

    @property
    def heads(self) -> int:
        return self._size("num_attention_heads")

    @property
    def depth(self) -> int:
        return len(self._layer_types())

    @property
    def attending(self) -> list[int]:
        """The numbers, from 1, of the layers that have attention."""
        kinds = enumerate(self._layer_types(), 1)
        return [layer for layer, kind in kinds if "attention" in kind and "linear" not in kind]

    def _layer_types(self) -> list[str]:
        return getattr(self.config, "layer_types", None) or ["attention"] * self._size("num_hidden_layers")

    def _size(self, name: str) -> int:
        size = getattr(self.config, name, None)
        if not isinstance(size, int):
            raise AttnwhError(
                f"The configuration of a {self.config.model_type} model gives no {name}, so the run's size cannot "
                "be estimated. Leave out --dry-run."
            )
        return size
