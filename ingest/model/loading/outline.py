"""What a checkpoint's configuration says of a model. It is enough for an estimate, and needs no weights."""

from dataclasses import dataclass
from typing import Any

import transformers

from attnwh.ingest.model.loading.embedders import Embedder
from attnwh.ingest.model.loading.tasks import has_decoder, task_of
from attnwh.ingest.model.network.decoder import decoder_config
from attnwh.ingest.model.network.lengths import longest_input
from attnwh.ingest.model.tokenizer import Tokenizer


@dataclass(frozen=True)
class Outline:
    tokenizer: Tokenizer
    depth: int
    heads: int
    attending: list[int]  # the layers that have attention, from 1
    causal: bool
    max_tokens: int | None
    has_decoder: bool  # beside an encoder, and to write text with

    @classmethod
    def of(cls, config: Any, tokenizer: Tokenizer, embedder: Embedder | None, stack: str | None) -> "Outline":
        decodes = stack in ("decoder", "cross")
        text = decoder_config(config) if decodes else config if config.is_encoder_decoder else config.get_text_config()
        kinds = getattr(text, "layer_types", None) or ["attention"] * text.num_hidden_layers
        attending = [layer for layer, kind in enumerate(kinds, 1) if "attention" in kind and "linear" not in kind]
        decoder = task_of(config) == "causal" or type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        encoder = config.is_encoder_decoder or type(text) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = decodes or (decoder and not encoder and config.model_type != "xlnet")
        limit = min(filter(None, [longest_input(text), embedder.max_tokens if embedder else None]), default=None)
        return cls(tokenizer, len(kinds), text.num_attention_heads, attending, causal, limit, has_decoder(config))
