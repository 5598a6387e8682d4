"""What a checkpoint's configuration says of a model. It is enough for an estimate, and needs no weights."""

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
    config: Any  # of the stack that is read
    causal: bool
    max_tokens: int | None
    has_decoder: bool  # beside an encoder, and to write text with
    why_limited: str  # a sentence on `max_tokens`, if that needs explaining

    @classmethod
    def of(cls, config: Any, tokenizer: Tokenizer, embedder: Embedder | None, stack: str | None) -> "Outline":
        decodes = stack in ("decoder", "cross")
        text = decoder_config(config) if decodes else config if config.is_encoder_decoder else config.get_text_config()
        decoder = task_of(config) == "causal" or type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        encoder = config.is_encoder_decoder or type(text) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = decodes or (decoder and not encoder and config.model_type != "xlnet")
        limit = min(filter(None, [longest_input(text), embedder.max_tokens if embedder else None]), default=None)
        why = why_limited(limit, text, embedder, longest_input(text)) if limit else ""
        return cls(tokenizer, text, causal, limit, has_decoder(config), why)

    @property
    def heads(self) -> int:
        return self._size("num_attention_heads")

    @property
    def depth(self) -> int:
        return len(self._layer_types())

    @property
    def attending(self) -> list[int]:
        """The layers that have attention, from 1."""
        kinds = enumerate(self._layer_types(), 1)
        return [layer for layer, kind in kinds if "attention" in kind and "linear" not in kind]

    def _layer_types(self) -> list[str]:
        return getattr(self.config, "layer_types", None) or ["attention"] * self._size("num_hidden_layers")

    def _size(self, name: str) -> int:
        if not isinstance(size := getattr(self.config, name, None), int):
            raise AttnwhError(
                f"The configuration of a {self.config.model_type} model gives no {name}, so the run's size cannot "
                "be estimated. Leave out --dry-run."
            )
        return size
