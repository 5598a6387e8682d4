"""Computing a language model's logits for chosen tokens, a few tokens at a time, so that they take little memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.models.network.onednn import fast_products
from attnwh.models.tap.passes import AttentionCallback

# How many logits are computed at a time. With fewer, most of the time goes on reading the output layer's weights.
LOGITS, GPU_LOGITS = 4_000_000, 1 << 26


def logits_at(
    network: Network, inputs: Inputs, wanted: Tensor, read: AttentionCallback | None = None
) -> Iterator[Tensor]:
    """Run a language model, and yield the logits of the `wanted` tokens [batch, token] in slices [token, vocabulary].

    During the pass the output layer is given only one token, and the states that were meant for it are kept. They go
    through it afterwards, a slice at a time. Some models cap or scale what the output layer gives. For those, each
    slice is put into the output layer during a pass over one token, so that the model's own code finishes the logits.
    """
    output_layer = network.model.get_output_embeddings()
    states: list[Tensor] = []
    raw_logits: list[Tensor] = []

    def keep_states(arguments: tuple[Tensor]) -> Tensor:
        if arguments[0].shape[:-1] != wanted.shape:
            return arguments[0]
        states.append(arguments[0])
        return arguments[0][:1, :1]

    def keep_logits(module: nn.Module, arguments: Any, output: Tensor) -> None:
        raw_logits.append(output.clone())

    with ExitStack() as hooks:
        if output_layer is not None:
            hooks.enter_context(_replacing_input(output_layer, keep_states))
            hooks.enter_context(output_layer.register_forward_hook(keep_logits))
        logits = network.forward(inputs, read).logits
    step = max(1, (LOGITS if logits.is_cpu else GPU_LOGITS) // logits.shape[-1])
    if not states:
        yield from logits[wanted.to(logits.device)].split(step)
        return
    raw_is_final = torch.equal(raw_logits[0].to(logits), logits)
    for some in states[0][wanted.to(states[0].device)].split(step):
        with (
            fast_products(network.device),
            _replacing_input(output_layer, lambda _, some=some: some[None]),  # type: ignore[misc]
        ):
            if raw_is_final:
                found = output_layer(some)
            else:
                found = network.intact.forward(Inputs.sample(network.device, 1)).logits
        yield found[0]


def _replacing_input(module: nn.Module, replace: Callable[[Any], Tensor]) -> Any:
    return module.register_forward_pre_hook(lambda _, arguments: replace(arguments))
