"""`--generate`: a causal model's greedy continuation, or a decoder's greedy target."""

from functools import partial

import torch
from transformers import GenerationConfig

from attnwh.models.loading.messages import quiet
from attnwh.models.model import Model
from attnwh.models.network.decoder import source_inputs
from attnwh.support import Skip


def stops(model: Model) -> list[int]:
    """The tokens that end a text: the checkpoint's, and the tokenizer's."""
    ends = model.network.model.generation_config.eos_token_id
    every = {model.tokenizer.original.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    return sorted(id for id in every if id is not None)


def greedy(model: Model, source: list[int], prompt: list[int], count: int) -> list[int]:
    """The next tokens by greedy search, with none of the penalties that a checkpoint's own settings may add."""
    network = model.network
    settings = GenerationConfig(
        max_new_tokens=count,
        do_sample=False,
        use_cache=True,
        eos_token_id=stops(model) or None,
        pad_token_id=network.pad_id,
        decoder_start_token_id=prompt[0] if source else None,
    )
    batch = partial(torch.tensor, device=network.device)
    inputs = {"input_ids": batch([prompt]), "attention_mask": batch([[1] * len(prompt)])}
    if network.embeds_types_as_tokens:
        inputs["token_type_ids"] = batch([[0] * len(prompt)])
    with torch.inference_mode(), quiet():
        whole = network.generate(inputs | (source_inputs(batch([source])) if source else {}), settings)
    ids: list[int] = whole[0, len(prompt) :].tolist()
    known = getattr(network.config, "decoder_vocab_size", None) or len(model.tokenizer.original)
    if max(ids) >= known:
        raise Skip(f"the model generates token {max(ids)}, which its tokenizer does not have")
    return ids
