"""Support for a model object that the caller passes. attnwh runs a copy, so that the original is never changed."""

import copy
from itertools import chain
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers.core_model_loading import build_glob_alternation

from attnwh.support import AttnwhError, first_line
from attnwh.support.memory import ran_out


def copy_sharing_weights(original: Any) -> Any:
    """Copy a model's modules and configuration. The copy's weights use the same memory as the original's."""
    shared = {
        id(weight): torch.nn.Parameter(weight.detach(), False) if weight.requires_grad else copy.copy(weight)
        for weight in original.parameters()
    }
    model = copy.deepcopy(original, shared)
    model.config.architectures = [type(model).__name__]
    return model


def convert_dtype(model: Any, dtype: torch.dtype) -> None:
    """Convert each tensor, in place, to the dtype that `from_pretrained` would give it.

    `model.to(dtype)` would also round the tensors that a model keeps in float32, such as its RoPE frequencies.
    """
    empty = _without_weights(model, dtype)
    dtypes = {name: tensor.dtype for name, tensor in chain(empty.named_parameters(), empty.named_buffers())}
    kept_in_float32 = list(empty._get_dtype_plan(dtype))
    if kept_in_float32:
        pattern, *_ = build_glob_alternation(kept_in_float32)
        dtypes |= dict.fromkeys(filter(pattern.search, model.state_dict()), torch.float32)
    for name, weight in model.named_parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(dtypes.get(name, dtype))
    computed = dict(empty.named_non_persistent_buffers())
    for name, buffer in model.named_buffers():
        # A computed constant is replaced by a fresh one, which has full precision, unless the caller has changed it.
        if name in computed and torch.equal(computed[name].to(buffer), buffer):
            buffer.data = computed[name].to(buffer.device)
        elif buffer.is_floating_point():
            buffer.data = buffer.data.to(dtypes.get(name, dtype))
    model.config.dtype = dtype


def _without_weights(model: Any, dtype: torch.dtype) -> Any:
    """Build a model of the same class in `dtype`. Its buffers are real, and its parameters take no memory."""
    try:
        with torch.random.fork_rng(devices=[]), init_empty_weights(include_buffers=False):
            return type(model)._from_config(copy.deepcopy(model.config), dtype=dtype)
    except Exception as error:  # a user's own model class may raise anything
        if ran_out(error):
            raise
        raise AttnwhError(
            f"A {type(model).__name__} in memory cannot be converted to {dtype} ({first_line(error)}). "
            'Load it in that dtype, or pass dtype="auto".'
        ) from None
