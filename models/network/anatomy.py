"""A model's attention layers, found by running a few tokens through it and looking. Configurations disagree."""

import inspect
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attnwh.models.tap import interface
from attnwh.models.tap.blocks import Block, Visibility
from attnwh.models.tap.fallback import FallbackTap
from attnwh.models.tap.interface import InterfaceAttention
from attnwh.models.tap.lazy_mask import LazyMask
from attnwh.models.tap.passes import Attention, Pass
from attnwh.support import AttnwhError, first_line
from attnwh.support.memory import ran_out

Inputs = Mapping[str, Any]  # each [batch, token], but for any cache of earlier tokens or states of an encoder
MOST_CALLS = 4096
HARMLESS = {"position_ids", "cache_position", "s_aux"}  # tensors that an eager formula may pass over
NO_MATRIX = "it has no token-by-token matrix for each layer and head"


@dataclass(frozen=True)
class Layer:
    heads: int
    kv_heads: int
    visibility: Visibility
    sinks: bool  # learned ones, which leave a row's weights summing to less than 1
    whole: bool = True  # whether it holds an n x n tensor however it is read
    calls: int = 1  # differential attention applies the same weights to two sets of values


@dataclass(frozen=True)
class Anatomy:
    depth: int  # how many layers the model has, with attention or without
    layers: dict[int, Layer]  # those with attention, by the model's own number, from 1
    stack: list[nn.Module]  # all of them, if they are a list of modules that run once each
    on_interface: bool


def sample(device: torch.device, tokens: int = 7) -> dict[str, Tensor]:
    ids = 5 + torch.arange(tokens, device=device)[None] % 7
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def tapping(on_interface: bool, current: Pass, inputs: Inputs) -> AbstractContextManager[Any]:
    batch, tokens = inputs["input_ids"].shape
    source = inputs.get("encoder_attention_mask", inputs["input_ids"]).shape[1]
    return interface.tapping(current) if on_interface else FallbackTap(current, batch, tokens, source)


def alike(a: Tensor, b: Tensor) -> bool:
    """Whether two results differ by no more than rounding can explain."""
    slack = 1e-3 if a.dtype == torch.float32 else 0.1
    return a.shape == b.shape and bool((a - b).float().norm() <= slack * a.float().norm())


def switch(model: nn.Module, implementation: str) -> None:
    """Set the attention function in every part of a model. `set_attn_implementation` passes over some."""
    for config in (getattr(part, "config", None) for part in model.modules()):
        if hasattr(config, "_attn_implementation_internal"):
            vars(config)["_attn_implementation_internal"] = implementation


def examine(model: Any, body: nn.Module, config: Any, device: torch.device, fed: Callable[[Inputs], Inputs]) -> Anatomy:
    """Put the tap into a model, and see what it finds. `fed` makes the body's arguments from a `sample`.

    The model stays on the attention interface only if it then gives what it gives eagerly. Else the fallback serves.
    """
    look, found = partial(_Survey, body, fed, getattr(config, "num_hidden_layers", 0)), None
    try:
        switch(model, "eager")
        with torch.inference_mode():
            expected = body(**fed(sample(device)))[0]
        with suppress(Exception):  # such as from a model that computes with its mask
            switch(model, interface.NAME)
            tried = look(True, sample(device))
            found = tried if tried.layers and (alike(expected, tried.states) or expected.isnan().any()) else None
        if not (on_interface := found is not None):
            switch(model, "eager")
        found = found or look(False, sample(device))
        depth, layers = found.numbered()
        # The fallback sees no mask, and a window shows only in an input that is longer.
        window = getattr(config, "sliding_window", None) or getattr(config, "window_size", None)
        if not on_interface and type(window) is int and window < getattr(config, "max_position_embeddings", 0):
            layers = look(False, sample(device, window + 1)).numbered()[1]
        return Anatomy(depth, layers, found.stack, on_interface)
    except Exception as error:  # whatever an unknown model does when it is given text
        if ran_out(error) or isinstance(error, AttnwhError):
            raise
        raise AttnwhError(
            f"A {model.config.model_type} model's attention cannot be stored: {first_line(error)}. "
            "Choose another --model."
        ) from None


class _Survey:
    """One pass, and each attention that it came upon."""

    def __init__(
        self, body: nn.Module, fed: Callable[[Inputs], Inputs], depth: int, on_interface: bool, inputs: Inputs
    ) -> None:
        self.depth, self.on_interface, self._shape = depth, on_interface, inputs["input_ids"].shape
        self.layers: list[tuple[int, Layer]] = []  # each after the place in the stack of the module that was running
        self._weights = torch.empty(0)  # the latest
        self._ran: list[tuple[nn.ModuleList, int]] = []
        current = Pass(deque(range(1, MOST_CALLS)), read=self._read)
        with torch.inference_mode(), ExitStack() as hooks:
            for stack in (part for part in body.modules() if isinstance(part, nn.ModuleList) and len(part) == depth):
                for number, module in enumerate(stack, 1):
                    hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, stack, number)))
            given = fed(inputs)
            with tapping(on_interface, current, inputs):
                self.states: Tensor = body(**given)[0]
        in_turn = self._ran and [number for _, number in self._ran] == list(range(1, depth + 1))
        self.stack = list(self._ran[0][0]) if in_turn else []

    def _enter(self, stack: nn.ModuleList, number: int, *_: Any) -> None:
        if not self._ran or self._ran[0][0] is stack:  # a list that runs later lies within a layer, or beside it
            self._ran.append((stack, number))

    def _read(self, _: int, attention: Attention) -> None:
        batch, n = self._shape
        if attention.value.shape[2] != n:
            raise ValueError(NO_MATRIX)
        weights = attention.weights(Block(slice(0, batch), slice(0, n), slice(0, n)))
        place, layer = self._ran[-1][1] if self._ran else 0, _described(attention, weights)
        if place and self.layers and self.layers[-1][0] == place and torch.equal(weights, self._weights):
            layer = replace(layer, calls=self.layers.pop()[1].calls + 1)
        self.layers.append((place, layer))
        self._weights = weights

    def numbered(self) -> tuple[int, dict[int, Layer]]:
        """The model's depth, and its attention layers by their numbers."""
        if not self.layers:
            raise ValueError(NO_MATRIX)
        if len(self.layers) >= self.depth:  # a model that goes round its layers twice is twice as deep
            return len(self.layers), {number: layer for number, (_, layer) in enumerate(self.layers, 1)}
        if not self.stack or len(dict(self.layers)) < len(self.layers):
            raise ValueError(f"{len(self.layers)} of its {self.depth} layers attend, and it does not show which")
        return self.depth, dict(self.layers)


def _described(attention: Attention, weights: Tensor) -> Layer:
    heads, n, causal = weights.shape[1], weights.shape[2], not (weights.triu(1) > 0).any()
    if not isinstance(attention, InterfaceAttention):
        shared = int((attention.value[0, 1:] == attention.value[0, :-1]).flatten(1).all(1).sum())
        window = n - 1 if causal and n > 1 and not weights[:, :, -1, 0].any() and weights[:, :, -2, 0].any() else None
        return Layer(
            heads, heads - shared, Visibility(causal, window), sinks=bool((weights.float().sum(3) < 0.98).any())
        )
    tensors = {name: given for name, given in attention.keywords.items() if isinstance(given, Tensor)}
    if tensors.keys() - inspect.signature(attention.formula).parameters.keys() - HARMLESS:
        raise ValueError("its eager formula would pass over a tensor, such as the keys that sparse attention picked")
    visibility = attention.mask.visibility if isinstance(attention.mask, LazyMask) else Visibility()
    whole = any(
        isinstance(given, Tensor) and given.shape[2:] == (n, n) for given in [attention.mask, *tensors.values()]
    )
    return Layer(heads, attention.kv_heads, replace(visibility, causal=causal), attention.has_sinks(), whole)
