"""Finding the blocks of each layer: the attention, the MLP, and any other mixer of tokens, such as a convolution.

Going back from a layer's output, a block's exit is the first module whose output does not carry the layer's input along
as a residual. What lies between the exits and the layer's output is the stream itself, and a block's entry is the
module that reads it.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from attnwh.models.network.network import Network
from attnwh.models.stream.trace import Call, LayerTrace, Node, reached, trace
from attnwh.support import AttnwhError
from attnwh.support.memory import ran_out

Kind = Literal["attention", "mlp", "mixer"]
TOKENS = 4  # of the sample that is traced


class OtherStructure(Exception):
    """Says how a model differs from blocks that add into one stream."""


@dataclass(frozen=True, eq=False)
class Block:
    """One block of a layer. It has several exits if it has several MLPs side by side."""

    kind: Kind
    layer: int
    entry: nn.Module  # reads the stream: a norm if there is one, and otherwise the block's own module
    has_norm: bool
    exits: dict[nn.Module, float]  # each with the factor by which its output is multiplied on its way into the stream
    follows: int  # how many of the layer's blocks come before it. Parallel blocks do not see each other.


def blocks_of(layer: LayerTrace) -> list[Block]:
    """Return a layer's blocks in order, or raise OtherStructure unless they add into the stream."""
    exits = _exits(layer)
    exit_nodes = {call.node for call in exits}
    stream = reached(layer.gave.grad_fn, exit_nodes) - exit_nodes
    factors = _factors(layer, exits)
    blocks: dict[Kind, Block] = {}
    for call, kind in _with_kinds(layer, exits):
        entry = _entry(layer, call, exit_nodes, stream)
        earlier = {each.module for each in exits if each is not call and each.node in reached(call.node)}
        follows = sum(bool(earlier & block.exits.keys()) for block in blocks.values())
        block = blocks.setdefault(kind, Block(kind, layer.number, entry.module, entry.is_norm, {}, follows))
        if block.exits and (kind != "mlp" or block.entry is not entry.module):
            raise OtherStructure(f"layer {layer.number} has several blocks of one kind")
        block.exits[call.module] = factors[call]
    if layer.attention and "attention" not in blocks:
        raise OtherStructure(f"the attention of layer {layer.number} does not add to the layer's output")
    return list(blocks.values())


def mlp_exits(network: Network) -> dict[int, list[nn.Module]]:
    """Return the modules that give each layer's MLP output. They need not add into one stream, and BERT's do not."""
    found: dict[int, list[nn.Module]] = {}
    try:
        for layer in traced_layers(network, 1):
            for call, kind in _with_kinds(layer, _exits(layer)):
                if kind == "mlp":
                    found.setdefault(layer.number, []).append(call.module)
    except OtherStructure as reason:
        raise AttnwhError(
            f"The MLPs of a {network.config.model_type} model cannot be patched: {reason}. Name only heads."
        ) from None
    return found


def traced_layers(network: Network, copies: int) -> list[LayerTrace]:
    """Trace a pass over a batch of so many copies of one short sequence."""
    if network.decodes:
        raise OtherStructure("this run is of its decoder, which also reads the encoder's output")
    if len(network.anatomy.stack) != network.anatomy.depth:
        raise OtherStructure("its layers are not a list of modules that each run once")
    try:
        return trace(network, network.sample(TOKENS).repeated(copies))
    except Exception as error:  # An unknown model may raise anything.
        if ran_out(error):
            raise
        raise OtherStructure("its layers do not pass states from one to the next in the usual way") from error


def _exits(layer: LayerTrace) -> list[Call]:
    candidates = [call for call in layer.calls if layer.given.grad_fn not in reached(call.node, layer.products)]
    nearest = reached(layer.gave.grad_fn, {call.node for call in candidates})
    exits = [call for call in candidates if call.node in nearest]
    if any(call.gave.numel() != layer.gave.numel() for call in exits):
        raise OtherStructure(f"layer {layer.number} weighs or combines its blocks' outputs")
    return exits


def _with_kinds(layer: LayerTrace, exits: list[Call]) -> list[tuple[Call, Kind]]:
    tap = layer.attention["output"].grad_fn if layer.attention else None
    kinds: list[tuple[Call, Kind]] = []
    for call in exits:
        others = [other for other in exits if other is not call]
        own = reached(call.node, {other.node for other in others})
        # An MLP takes each token by itself, whether from the block before it or from the layer's input.
        source = next((other.gave for other in reversed(others) if other.node in own), layer.given)
        kinds.append((call, "attention" if tap in own else "mixer" if _mixes_tokens(call.gave, source) else "mlp"))
    return kinds


def _mixes_tokens(output: Tensor, source: Tensor) -> bool:
    """Say whether the output at the batch's last token depends on the source at any other token."""
    push = torch.zeros_like(output)
    push.view(-1, output.shape[-1])[-1] = _ramp(output.shape[-1]).to(push)
    (slopes,) = torch.autograd.grad(output, source, push, retain_graph=True)
    return bool(slopes.reshape(-1, source.shape[-1])[:-1].any())


def _ramp(size: int) -> Tensor:
    return torch.linspace(-1, 2, size)


def _factors(layer: LayerTrace, exits: list[Call]) -> dict[Call, float]:
    """Return the factor of each exit in the layer's output, which must be the layer's input plus those terms."""
    push = _ramp(layer.gave.numel()).view_as(layer.gave).to(layer.gave)

    def direct_slopes(source: Tensor) -> Tensor:
        with ExitStack() as hooks:
            for call in exits:
                if call.gave is not source:
                    hooks.enter_context(call.gave.register_hook(torch.zeros_like))
            return torch.autograd.grad(layer.gave, source, push, retain_graph=True)[0].view_as(push)

    if not torch.equal(direct_slopes(layer.given), push):
        raise OtherStructure("each layer normalises or scales the sum of its blocks")
    return {call: float(direct_slopes(call.gave).double().sum() / push.double().sum()) for call in exits}


def _entry(layer: LayerTrace, exit: Call, exit_nodes: set[Node], stream: set[Node]) -> Call:
    """Find the module through which a block reads the stream."""
    own = reached(exit.node, (exit_nodes - {exit.node}) | stream)
    readers = [call for call in layer.calls if call.given_node in stream and call.node in own]
    if not readers:
        raise OtherStructure(f"a block of layer {layer.number} does not read the stream through a module")
    norms = [call for call in readers if call.is_norm]
    return norms[0] if norms else readers[-1]  # The outermost module is the last to end.
