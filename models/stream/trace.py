"""One short pass through a model, kept as an autograd graph that shows what each module's output depends on."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from more_itertools import collapse
from torch import Tensor, nn

from attnwh.models.network.hooks import first_of, given_states, is_linear, on_input, on_output, with_first
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network

Node = Any  # of an autograd graph


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a module, with the states that it was given and those that it gave."""

    module: nn.Module
    given: Tensor | None
    gave: Tensor
    # The graph's nodes for those two. They are kept because a later operation in place gives a tensor another node.
    given_node: Node
    node: Node

    @property
    def is_norm(self) -> bool:
        return not any(map(has_matrix, self.module.modules()))


@dataclass
class LayerTrace:
    """The graph of one layer, cut off from those of the layers below."""

    number: int
    given: Tensor = field(init=False)
    gave: Tensor = field(init=False)
    calls: list[Call] = field(default_factory=list)  # in the order in which they ended
    products: set[Node] = field(default_factory=set)  # the outputs of the modules that have a matrix of their own
    attention: dict[str, Tensor] = field(default_factory=dict)  # its value, pattern and output, if the layer attends


def has_matrix(module: nn.Module) -> bool:
    return is_linear(module) or any(weight.ndim > 1 for weight in module.parameters(recurse=False))


def reached(start: Node, stops: Collection[Node] = ()) -> set[Node]:
    """Return a node and all that it was computed from, without going on past any of the `stops`."""
    found, waiting = set(), [start]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            if node not in stops:
                waiting += [earlier for earlier, _ in node.next_functions]
    return found


def trace(network: Network, inputs: Inputs) -> list[LayerTrace]:
    layers = [LayerTrace(number) for number in range(1, len(network.anatomy.stack) + 1)]

    def keep(part: str, layer: int, tensor: Tensor) -> Tensor:
        return layers[layer - 1].attention.setdefault(part, tensor)

    traced = network.intact.hooked(partial(_hooks, network.anatomy.stack, layers))
    for part in ("value", "pattern", "output"):
        traced = traced.editing(part, partial(keep, part))
    with torch.inference_mode(False), torch.enable_grad():
        traced.run_body(inputs)
    return layers


@contextmanager
def _hooks(modules: list[nn.Module], layers: list[LayerTrace], inputs: Inputs) -> Iterator[None]:
    def start(layer: LayerTrace, states: Tensor) -> Tensor:
        layer.given = states.detach().requires_grad_().clone()
        return layer.given

    def end(layer: LayerTrace, states: Tensor) -> Tensor:
        layer.gave = states
        return states

    with ExitStack() as hooks:
        for module, layer in zip(modules, layers, strict=True):
            hooks.enter_context(on_input(module, partial(start, layer), inputs.length))
            hooks.enter_context(on_output(module, partial(end, layer), inputs.length))
            for inner in _inner_modules(module):
                hooks.enter_context(inner.register_forward_hook(partial(_record, layer), with_kwargs=True))
        yield


def _inner_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules within a layer that have weights or are norms. A linear module counts as a whole."""
    for child in module.children():
        if any(True for _ in child.parameters()) or is_linear(child) or type(child).__name__.endswith("Norm"):
            yield child
            if not is_linear(child):
                yield from _inner_modules(child)


def _record(layer: LayerTrace, module: nn.Module, arguments: Any, keywords: Any, output: Any) -> Any:
    states, given = first_of(output), given_states(arguments, keywords)
    if not (isinstance(states, Tensor) and states.requires_grad):
        return output
    states = states.clone()  # so that it has a node of its own, even if an inner module gave the same tensor
    output = with_first(output, states)
    given = given if isinstance(given, Tensor) else None
    layer.calls.append(Call(module, given, states, getattr(given, "grad_fn", None), states.grad_fn))
    if has_matrix(module):
        layer.products |= {getattr(each, "grad_fn", None) for each in collapse([output], base_type=Tensor)}
    return states.clone() if output is states else with_first(output, states.clone())  # to be changed in place
