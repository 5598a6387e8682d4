"""Hooks for one pass, which show each sender's output and let each receiver be given an input of its own."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from attnwh.models.network.hooks import Forward, StateEditor, on_input, on_output, wrapping_forward
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.models.stream.blocks import Block
from attnwh.models.stream.routes import HEAD_INPUTS, HeadInput, Route
from attnwh.models.stream.stream import Stream
from attnwh.models.tap import interface
from attnwh.models.tap.passes import Pass, StopForward


class StreamPass:
    """Shows `sent` each sender's output at the `last` tokens of a pass. By default it keeps them in `outputs`."""

    def __init__(self, stream: Stream, last: int) -> None:
        self.stream, self.last = stream, last
        self.outputs: dict[Block | None, Tensor] = {}  # in their raw form, with None for the embeddings
        self.scales: dict[Block, Tensor] = {}  # of the norms that follow attention
        self.final = torch.empty(0)  # the stream after the last layer
        self._unfinished: dict[Block, list[Tensor]] = {}
        self._paused = False

    def sent(self, block: Block | None, raw: Tensor) -> None:
        self.outputs[block] = raw

    def embedded(self, states: Tensor) -> Tensor:
        """Return the states that the first layer is to get."""
        return states

    def received(self, block: Block | None, states: Tensor) -> Tensor:
        """Return the stream as a block without heads is to read it. None stands for the logits."""
        return states

    def on(self, network: Network) -> Network:
        """Return the network for this pass."""
        return network.hooked(self._hooks)

    @contextmanager
    def _hooks(self, inputs: Inputs) -> Iterator[None]:
        with ExitStack() as hooks:
            for hook, module, edit in self._edits():
                hooks.enter_context(hook(module, partial(self._unless_paused, edit), inputs.length))
            yield

    def _unless_paused(self, edit: StateEditor, states: Tensor) -> Tensor:
        return states if self._paused else edit(states)

    def _edits(self) -> Iterator[tuple[Any, nn.Module, StateEditor]]:
        yield on_input, self.stream.layers[0], self._start
        for block in self.stream.places:
            if writing := self.stream.writings.get(block):
                yield on_input, writing.projection, partial(self._note_heads, block)
                if writing.norm_after:
                    yield on_input, writing.norm_after.module, partial(self._note_norm, block)
            else:
                for module, factor in block.exits.items():
                    yield on_output, module, partial(self._note_exit, block, factor)
        yield on_output, self.stream.layers[-1], self._end

    def tail(self, states: Tensor) -> Tensor:
        return states[:, -self.last :].detach()

    def _start(self, states: Tensor) -> Tensor:
        self.sent(None, self.tail(states).to(torch.float32, copy=True))
        return self.embedded(states)

    def _note_heads(self, block: Block, states: Tensor) -> Tensor:
        (factor,) = block.exits.values()
        raw = factor * self.tail(states).float()
        if self.stream.writings[block].norm_after:
            self._unfinished[block] = [raw]
        else:
            self.sent(block, raw)
        return states

    def _note_norm(self, block: Block, states: Tensor) -> Tensor:
        """A head's output is its share after the norm, at the scale that the norm has in this pass."""
        norm = self.stream.writings[block].norm_after
        assert norm is not None
        self.scales[block] = norm.scale(self.tail(states))
        self.sent(block, self._unfinished.pop(block)[0] * self.scales[block])
        return states

    def _note_exit(self, block: Block, factor: float, states: Tensor) -> Tensor:
        terms = self._unfinished.setdefault(block, [])
        terms.append(factor * self.tail(states).float())
        if len(terms) == len(block.exits):
            self.sent(block, torch.stack(self._unfinished.pop(block)).sum(0))
        return states

    def _end(self, states: Tensor) -> Tensor:
        self.final = self.received(None, states)
        return self.final


class ReceiverPass(StreamPass):
    """A pass in which subclasses can treat each receiver's input apart: see `received` and `projected`."""

    def __init__(self, stream: Stream, last: int) -> None:
        super().__init__(stream, last)
        self._attention = {block.layer: block for block in stream.readings if self.wants(block)}
        self._layer_call: tuple[Any, Any] = (), {}
        self._read: dict[Block, Tensor] = {}  # the stream, as the latest attention block found it
        self._normed: dict[Block, Tensor] = {}
        self._projected: dict[nn.Module, Tensor] = {}
        self._later_turns: list[dict[HeadInput, Tensor]] = []

    def wants(self, block: Block) -> bool:
        """Say whether any of a block's receivers matter in this pass."""
        return True

    def projected(self, block: Block, routes: list[Route], weight: Tensor, states: Tensor, output: Tensor) -> Tensor:
        """Return the output that a linear module of an attention block is to give in one turn.

        `states` are the stream at the `last` tokens, before the norm. `output` is a copy, which may be changed.
        """
        raise NotImplementedError

    def on(self, network: Network) -> Network:
        network = super().on(network)
        if any(self.stream.readings[block].turns > 1 for block in self._attention.values()):
            for input in HEAD_INPUTS:
                network = network.editing(input, partial(self._from_own_turns, input))
        return network

    @contextmanager
    def _hooks(self, inputs: Inputs) -> Iterator[None]:
        with super()._hooks(inputs), ExitStack() as hooks:
            for layer in self.stream.layers:
                hooks.enter_context(layer.register_forward_pre_hook(self._note_call, with_kwargs=True))
            yield

    def _note_call(self, layer: nn.Module, arguments: Any, keywords: Any) -> None:
        self._layer_call = arguments, keywords

    def _edits(self) -> Iterator[tuple[Any, nn.Module, StateEditor]]:
        yield from super()._edits()
        others = [block for block in self.stream.places if block.kind != "attention" and self.wants(block)]
        for block in self.stream.readings:
            # A parallel MLP may share the attention's norm. The heads then get the norm of the stream as it was.
            shares_norm = any(other.entry is block.entry for other in others)
            yield on_input, block.entry, partial(self._note_stream, block, shares_norm)
            for linear in self.stream.readings[block].weights:
                if shares_norm:
                    yield on_input, linear, partial(self._own_norm, block)
                if self.wants(block):
                    yield on_output, linear, partial(self._first_turn, block, linear)
        for block in others:
            yield on_input, block.entry, partial(self.received, block)

    def _note_stream(self, block: Block, shares_norm: bool, states: Tensor) -> Tensor:
        self._read, self._projected = {block: self.tail(states)}, {}
        self._normed = {block: block.entry.forward(states)} if shares_norm else {}
        return states

    def _own_norm(self, block: Block, _: Tensor) -> Tensor:
        return self._normed[block]

    def _first_turn(self, block: Block, linear: nn.Module, output: Tensor) -> Tensor:
        self._projected[linear] = output
        return self._in_turn(block, 0, linear)

    def _in_turn(self, block: Block, turn: int, linear: nn.Module) -> Tensor:
        reading = self.stream.readings[block]
        routes, output = reading.routes.get((turn, linear)), self._projected[linear].clone()
        return self.projected(block, routes, reading.weights[linear], self._read[block], output) if routes else output

    def _from_own_turns(self, input: HeadInput, layer: int, tensor: Tensor) -> Tensor:
        """Give each head its query, key or value from the turn that computed it."""
        if layer not in self._attention:
            return tensor
        block = self._attention[layer]
        reading = self.stream.readings[block]
        if input == HEAD_INPUTS[0]:  # the first that the tap offers
            self._later_turns = [self._later_turn(block, turn) for turn in range(1, reading.turns)]
        tensor = tensor.clone()
        for turn, found in enumerate(self._later_turns, 1):
            heads = (reading.turn_of[HEAD_INPUTS.index(input)] == turn).nonzero()[:, 0].to(tensor.device)
            if len(heads):
                tensor[:, heads, -self.last :] = found[input][:, heads, -self.last :]
        return tensor

    def _later_turn(self, block: Block, turn: int) -> dict[HeadInput, Tensor]:
        """Run a layer again up to its attention, so that its own code applies any norms and rotations."""
        found: dict[HeadInput, Tensor] = {}

        def keep(input: HeadInput, layer: int, tensor: Tensor) -> Tensor:
            found[input] = tensor
            if len(found) == len(HEAD_INPUTS):
                raise StopForward
            return tensor

        def run_linear(linear: nn.Module, forward: Forward, states: Tensor) -> Tensor:
            return self._in_turn(block, turn, linear)

        def without_cache(argument: Any) -> Any:  # The real turn has added its keys and values to it.
            return None if isinstance(argument, Cache) else argument

        arguments, keywords = self._layer_call
        up_to_attention = Pass(deque([block.layer]), [(input, partial(keep, input)) for input in HEAD_INPUTS])
        self._paused = True
        with (
            wrapping_forward(run_linear, self.stream.readings[block].weights),
            interface.tapping(up_to_attention),
            suppress(StopForward),
        ):
            keywords = {name: without_cache(argument) for name, argument in keywords.items()}
            self.stream.layers[block.layer - 1].forward(*map(without_cache, arguments), **keywords)
        self._paused = False
        return found


def normed(block: Block, states: Tensor) -> Tensor:
    """Return states [..., width] as the linear modules of an attention block get them."""
    found: Tensor = block.entry.forward(states) if block.has_norm else states
    return found
