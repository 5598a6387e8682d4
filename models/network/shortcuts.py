"""Running a model over one batch many times, with other heads edited each time, and computing little of it again.

An edit cannot reach what ran before it: the layers below, its own layer's queries, keys and values, and in a causal
model the earlier tokens. And after the last attention, only the tokens that are scored matter.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Conv1D

from attnwh.models.network.anatomy import Inputs, alike, sample
from attnwh.models.network.network import Network

Forward = Callable[..., Any]


class Memory:
    """What one pass gave, so that a pass which edits a layer need only go on from that layer's attention.

    Given the tokens that are `scored` [batch, token], the linear modules after the last attention compute only those.
    The others are NaN, so that a model which does read them cannot give a wrong number.
    """

    def __init__(self, network: Network, scored: Tensor | None = None) -> None:
        self._stack = network.anatomy.stack if len(network.anatomy.stack) == network.anatomy.depth else []
        self._linear = [module for module in network.body.modules() if isinstance(module, nn.Linear | Conv1D)]
        self._scored, self._last, self._below = scored, max(network.layers), 0
        self._outputs: dict[nn.Module, Any] = {}  # of the layers
        self._early: dict[tuple[nn.Module, int], Tensor] = {}  # of the linear modules, in a pass from `_below`

    @contextmanager
    def remembering(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in self._stack:
                hooks.enter_context(layer.register_forward_hook(self._keep))
            yield

    def _keep(self, layer: nn.Module, given: Any, output: Any) -> None:
        self._outputs.setdefault(layer, output)  # not that of the pass of one token in `logits_at`

    @contextmanager
    def recalling(self, network: Network, below: int) -> Iterator[Network]:
        """The network for one pass, in which the layers `below` that one give what they gave instead of computing."""
        recalled = {layer: self._outputs[layer] for layer in self._stack[: below - 1] if self._outputs}
        self._early, self._below = self._early if below == self._below else {}, below
        attended: list[int] = []
        calls: Counter[nn.Module] = Counter()

        def note(layer: int, outputs: Tensor) -> Tensor:
            attended.append(layer)
            return outputs

        def layer(module: nn.Module, forward: Forward, *given: Any, **keywords: Any) -> Any:
            return recalled.pop(module) if module in recalled else forward(*given, **keywords)

        def linear(module: nn.Module, forward: Forward, states: Tensor) -> Any:
            if attended:
                return self._narrowed(forward, states) if attended[-1] == self._last else forward(states)
            calls[module] += 1
            if (call := (module, calls[module])) not in self._early:
                self._early[call] = forward(states)
            return self._early[call].clone()

        network = network.editing("output", note)
        network.skipped = len(recalled)
        with _through(layer, list(recalled)), _through(linear, self._linear):
            yield network

    def _narrowed(self, forward: Forward, states: Tensor) -> Any:
        if self._scored is None or states.shape[:-1] != self._scored.shape:
            return forward(states)
        some = forward(states[scored := self._scored.to(states.device)])
        return some.new_full((*scored.shape, some.shape[-1]), torch.nan).index_put_((scored,), some)


@contextmanager
def _through(wrapper: Forward, modules: Iterable[nn.Module]) -> Iterator[None]:
    """Have each module call `wrapper` with itself, its `forward` and its arguments."""
    with ExitStack() as restore:
        for module in modules:
            own = vars(module).get("forward")  # as accelerate puts there
            restore.callback(partial(setattr, module, "forward", own) if own else partial(delattr, module, "forward"))
            module.forward = partial(wrapper, module, module.forward)
        yield


def can_recall(network: Network) -> bool:
    """Whether a layer's output is all that it leaves behind. In some models it also hands its keys to later ones."""
    inputs, memory = sample(network.device), Memory(network)
    with suppress(Exception), torch.inference_mode():
        with memory.remembering():
            expected = network.run_body(inputs)[0].clone()
        for below in {(network.anatomy.depth + 1) // 2, network.anatomy.depth}:
            with memory.recalling(network, below) as shortened:
                if not alike(expected, shortened.run_body(inputs)[0]):
                    return False
        return True
    return False


def can_resume(network: Network) -> bool:
    """Whether keys and values are all that later tokens need. A recurrent state may go on by one token only."""
    convolves = any(isinstance(module, nn.Conv1d) for module in network.body.modules())
    if network.rescaling:  # the earlier tokens alone might get other frequencies
        return False
    return network.causal and not network.decodes and len(network.layers) == network.anatomy.depth and not convolves


def resuming(network: Network, inputs: Inputs, start: int) -> Callable[[], Inputs]:
    """Run a causal model up to token `start`. Gives what makes the inputs of a pass that goes on from there."""
    if not start:
        return lambda: inputs
    with torch.inference_mode():
        cache = network.run_body({name: ids[:, :start] for name, ids in inputs.items()}, use_cache=True).cache
    rest = {name: ids if name == "attention_mask" else ids[:, start:] for name, ids in inputs.items()}
    return lambda: rest | {"cache": copy.deepcopy(cache)}
