"""Two ways of running less of a model: recalling its lower layers, and making its logits a few rows at a time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attnwh.ingest.model.network.anatomy import alike, sample
from attnwh.ingest.model.network.network import Inputs, Network
from attnwh.ingest.model.network.onednn import fast_products
from attnwh.ingest.model.tap.passes import Reader

LOGITS = 8_000_000  # at a time: over 32 MB, the allocator would map fresh pages for each slice


class Memory:
    """What each layer gave in one pass, so that a pass which changes a higher one need not run it again."""

    def __init__(self, network: Network) -> None:
        self._stack = network.anatomy.stack if len(network.anatomy.stack) == network.anatomy.depth else []
        self._outputs: dict[nn.Module, Any] = {}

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
        """The network, with the layers `below` that one giving what they gave instead of computing."""
        recalled = self._stack[: below - 1] if self._outputs else []
        network = copy.copy(network)
        network.skipped = len(recalled)
        with ExitStack() as restore:
            for layer in recalled:
                own = vars(layer).get("forward")  # as accelerate puts there
                restore.callback(partial(setattr, layer, "forward", own) if own else partial(delattr, layer, "forward"))
                layer.forward = partial(_once, [self._outputs[layer]], layer.forward)
            yield network


def _once(outputs: list[Any], forward: Callable[..., Any], *given: Any, **keywords: Any) -> Any:
    return outputs.pop() if outputs else forward(*given, **keywords)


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


def logits_at(network: Network, inputs: Inputs, wanted: Tensor, read: Reader | None = None) -> Iterator[Tensor]:
    """Run a language model. Gives the logits of the `wanted` tokens [batch, token], as a few [token, vocabulary] each.

    The pass itself gets one token's. Some models cap or scale what their output layer gives, so for those the states
    go through it inside a pass of one token.
    """
    head, states, given = network.model.get_output_embeddings(), list[Tensor](), list[Tensor]()

    def divert(arguments: tuple[Tensor]) -> Tensor:
        if arguments[0].shape[:-1] != wanted.shape:
            return arguments[0]
        states.append(arguments[0])
        return arguments[0][:1, :1]

    with ExitStack() as hooks:
        if head is not None:
            hooks.enter_context(_feeding(head, divert))
            hooks.enter_context(head.register_forward_hook(lambda module, _, output: given.append(output.clone())))
        logits = network.forward(inputs, read).logits
    step = max(1, LOGITS // logits.shape[-1])
    if not states:
        yield from logits[wanted.to(logits.device)].split(step)
        return
    is_last = torch.equal(given[0].to(logits), logits)
    for some in states[0][wanted.to(states[0].device)].split(step):
        with fast_products(), _feeding(head, lambda _, some=some: some[None]):  # type: ignore[misc]
            found = head(some) if is_last else network.intact.forward(sample(network.device, 1)).logits
        yield found[0]


def _feeding(module: nn.Module, replace: Callable[[Any], Tensor]) -> Any:
    return module.register_forward_pre_hook(lambda _, arguments: replace(arguments))
