"""A language model's logits for some of its tokens, made a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from attnwh.models.network.anatomy import Inputs, sample
from attnwh.models.network.network import Network
from attnwh.models.network.onednn import fast_products
from attnwh.models.tap.passes import AttentionCallback

LOGITS = 4_000_000  # at a time. With fewer, the product mostly waits for its weights


def logits_at(
    network: Network, inputs: Inputs, wanted: Tensor, read: AttentionCallback | None = None
) -> Iterator[Tensor]:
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
