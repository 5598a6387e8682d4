"""Generating text for `--generate`: a causal model continues its input, and a decoder writes a target."""

import torch
from transformers import GenerationConfig

from attnwh.models.loading.messages import quiet
from attnwh.models.model import Model
from attnwh.models.network.inputs import Inputs
from attnwh.support import Skip


def stops(model: Model) -> list[int]:
    """List the tokens that end a text, according to the checkpoint or its tokenizer."""
    ends = model.network.model.generation_config.eos_token_id
    every = {model.tokenizer.original.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    return sorted(id for id in every if id is not None)


def greedy(model: Model, source: list[int], prompt: list[int], count: int) -> list[int]:
    """Generate up to `count` tokens by greedy search, without any penalties that the checkpoint's settings add."""
    network = model.network
    settings = GenerationConfig(
        max_new_tokens=count,
        do_sample=False,
        use_cache=True,
        eos_token_id=stops(model) or None,
        pad_token_id=network.pad_id,
        decoder_start_token_id=prompt[0] if source else None,
    )
    prompt_ids = torch.tensor([prompt])
    types = torch.zeros_like(prompt_ids) if network.embeds_types_as_tokens else None
    inputs = Inputs.of_tokens(prompt_ids, types=types)
    if source:
        inputs = inputs.with_source(Inputs.of_tokens(torch.tensor([source])))
    with torch.inference_mode(), quiet():
        whole = network.generate(inputs.to(network.device), settings)
    ids: list[int] = whole[0, len(prompt) :].tolist()
    known = getattr(network.config, "decoder_vocab_size", None) or len(model.tokenizer.original)
    if max(ids) >= known:
        raise Skip(f"the model generates token {max(ids)}, which its tokenizer does not have")
    return ids
