"""A model that the caller has in memory. It is run through a twin, so that the caller's stays as it is."""

import copy
from itertools import chain
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers.core_model_loading import build_glob_alternation

from attnwh.support import AttnwhError, first_line
from attnwh.support.memory import ran_out


def twin_of(given: Any) -> Any:
    """A copy of a model that shares its weights."""
    shared = {
        id(w): torch.nn.Parameter(w.detach(), False) if w.requires_grad else copy.copy(w) for w in given.parameters()
    }
    twin = copy.deepcopy(given, shared)
    twin.config.architectures = [type(twin).__name__]
    return twin


def convert(twin: Any, dtype: torch.dtype) -> None:
    """Give each tensor the type that `from_pretrained` would give it.

    `model.to(dtype)` would also round what a model keeps in float32, such as its RoPE frequencies.
    """
    empty = _without_weights(twin, dtype)
    types = {name: tensor.dtype for name, tensor in chain(empty.named_parameters(), empty.named_buffers())}
    if kept := list(empty._get_dtype_plan(dtype)):
        pattern, *_ = build_glob_alternation(kept)
        types |= dict.fromkeys(filter(pattern.search, twin.state_dict()), torch.float32)
    for name, weight in twin.named_parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(types.get(name, dtype))
    computed = dict(empty.named_non_persistent_buffers())
    for name, buffer in twin.named_buffers():
        # A constant that has only been rounded is computed again. One that the caller has changed is kept.
        if name in computed and torch.equal(computed[name].to(buffer), buffer):
            buffer.data = computed[name].to(buffer.device)
        elif buffer.is_floating_point():
            buffer.data = buffer.data.to(types.get(name, dtype))
    twin.config.dtype = dtype


def _without_weights(model: Any, dtype: torch.dtype) -> Any:
    """A new model of the same kind in that type. It has its constants, and its weights take no memory."""
    try:
        with torch.random.fork_rng(devices=[]), init_empty_weights(include_buffers=False):
            return type(model)._from_config(copy.deepcopy(model.config), dtype=dtype)
    except Exception as error:  # whatever a user's own class raises
        if ran_out(error):
            raise
        raise AttnwhError(
            f"A {type(model).__name__} in memory cannot be converted to {dtype} ({first_line(error)}). "
            'Load it in that type, or pass dtype="auto".'
        ) from None
