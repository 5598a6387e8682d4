"""Shortcuts for running a model over one batch many times, with different heads edited each time.

An edit cannot affect what ran before it: the layers below, its own layer's queries, keys and values, and in a causal
model the earlier tokens. All of that can be cached. After the last attention, only the scored tokens need computing.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Conv1D

from attnwh.models.network.anatomy import nearly_equal
from attnwh.models.network.hooks import Forward, wrapping_forward
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network


class ActivationCache:
    """The activations of one pass, so that a later pass which edits a layer can start at that layer's attention.

    If `scored` [batch, token] is given, the linear modules after the last attention compute only those tokens. The
    other tokens get NaN, so a model that does read them cannot give a wrong number unnoticed.
    """

    def __init__(self, network: Network, scored: Tensor | None = None) -> None:
        self._stack = network.anatomy.stack if len(network.anatomy.stack) == network.anatomy.depth else []
        self._linear = [module for module in network.body.modules() if isinstance(module, nn.Linear | Conv1D)]
        self._scored = scored
        self._last_layer = max(network.layers)
        self._layer_outputs: dict[nn.Module, Any] = {}
        # What each call of a linear module gave before the attention of `_edited_layer`.
        self._edited_layer = 0
        self._linear_outputs: dict[tuple[nn.Module, int], Tensor] = {}

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Cache each layer's output during the pass that runs in this context."""
        with ExitStack() as hooks:
            for layer in self._stack:
                hooks.enter_context(layer.register_forward_hook(self._keep))
            yield

    def _keep(self, layer: nn.Module, arguments: Any, output: Any) -> None:
        self._layer_outputs.setdefault(layer, output)  # The first pass counts: `logits_at` may run more, of one token.

    @contextmanager
    def starting_at(self, network: Network, edited_layer: int) -> Iterator[Network]:
        """Give a network for one pass, in which the layers below `edited_layer` return their cached outputs."""
        below = self._stack[: edited_layer - 1] if self._layer_outputs else []
        cached = {layer: self._layer_outputs[layer] for layer in below}
        if edited_layer != self._edited_layer:
            self._edited_layer, self._linear_outputs = edited_layer, {}
        attended: list[int] = []
        calls: Counter[nn.Module] = Counter()

        def note_attention(layer: int, outputs: Tensor) -> Tensor:
            attended.append(layer)
            return outputs

        def run_layer(module: nn.Module, forward: Forward, *arguments: Any, **keywords: Any) -> Any:
            return cached.pop(module) if module in cached else forward(*arguments, **keywords)

        def run_linear(module: nn.Module, forward: Forward, states: Tensor) -> Any:
            if attended:
                return self._for_scored_tokens(forward, states) if attended[-1] == self._last_layer else forward(states)
            if edited_layer not in network.layers:  # Its MLP is edited, and that comes before the next attention.
                return forward(states)
            calls[module] += 1
            call = (module, calls[module])
            if call not in self._linear_outputs:
                self._linear_outputs[call] = forward(states)
            return self._linear_outputs[call].clone()

        network = network.editing("output", note_attention)
        network.skipped = len(cached)
        with wrapping_forward(run_layer, list(cached)), wrapping_forward(run_linear, self._linear):
            yield network

    def _for_scored_tokens(self, forward: Forward, states: Tensor) -> Any:
        if self._scored is None or states.shape[:-1] != self._scored.shape:
            return forward(states)
        scored = self._scored.to(states.device)
        computed = forward(states[scored])
        return computed.new_full((*scored.shape, computed.shape[-1]), torch.nan).index_put_((scored,), computed)


def can_skip_layers(network: Network) -> bool:
    """Test whether cached outputs can stand in for the lower layers. Some layers also pass their keys to later ones."""
    inputs, cache = network.sample(), ActivationCache(network)
    with suppress(Exception), torch.inference_mode():
        with cache.filling():
            expected = network.run_body(inputs)[0].clone()
        for layer in {(network.anatomy.depth + 1) // 2, network.anatomy.depth}:
            with cache.starting_at(network, layer) as shortened:
                if not nearly_equal(expected, shortened.run_body(inputs)[0]):
                    return False
        return True
    return False


def can_cache_prefix(network: Network) -> bool:
    """Say whether later tokens need only the earlier ones' keys and values.

    That rules out recurrent and convolutional layers, whose cached state may support only one more token.
    """
    if network.rescaling:  # The earlier tokens alone might get other RoPE frequencies.
        return False
    if network.media:  # The model would look for the pictures' tokens among the later ones.
        return False
    convolves = any(isinstance(module, nn.Conv1d) for module in network.body.modules())
    every_layer_attends = len(network.layers) == network.anatomy.depth
    return network.causal and not network.decodes and every_layer_attends and not convolves


def cache_prefix(network: Network, inputs: Inputs, start: int) -> Any:
    """Run a causal model up to token `start`, and return its cache for `Inputs.continued_from`."""
    with torch.no_grad():  # Tensors made in inference mode could not be used in a later backward pass.
        return network.run_body(inputs.before(start), use_cache=True).cache
