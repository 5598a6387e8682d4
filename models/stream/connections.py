"""Passes that cut connections between senders and receivers, and passes that measure their slopes.

To cut a connection is to give the receiver the sender's output from the corrupt input, in place of its own.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from attnwh.models.stream.blocks import Block
from attnwh.models.stream.passes import ReceiverPass, normed
from attnwh.models.stream.routes import HEAD_INPUTS, Route
from attnwh.models.stream.stream import Place, Stream

Outputs = Mapping[Block | None, Tensor]  # as `StreamPass.outputs`


def _place(stream: Stream, block: Block | None) -> Place:
    """Return a block's place. None stands for the embeddings as a sender, and for the logits as a receiver."""
    if block:
        return stream.places[block]
    return Place(slice(0, 1), slice(len(stream.receivers) - 1, len(stream.receivers)), len(stream.senders))


def _receivers_of(stream: Stream, block: Block, route: Route) -> Tensor:
    first = stream.places[block].receivers.start + HEAD_INPUTS.index(route.input) * stream.writings[block].heads
    return torch.add(route.heads, first)


class Cutting(ReceiverPass):
    """A pass in which the connections that `cut` marks, [receiver, sender], carry the `corrupt` outputs."""

    def __init__(self, stream: Stream, corrupt: Outputs, cut: Tensor) -> None:
        embeddings = corrupt[None]
        self._corrupt, self._is_cut = corrupt, cut.any(1)
        self._senders = cut.any(0)  # Only these senders' outputs are computed.
        self._rows = [0, *self._senders.cumsum(0).tolist()]  # how many of them come before each sender
        self._cut = cut[:, self._senders].to(embeddings)
        self._changes = embeddings.new_empty(self._rows[-1], *embeddings.shape)  # corrupt output minus own output
        super().__init__(stream, embeddings.shape[1])

    def wants(self, block: Block | None) -> bool:
        return bool(self._is_cut[_place(self.stream, block).receivers].any())

    def sent(self, block: Block | None, raw: Tensor) -> None:
        senders = _place(self.stream, block).senders
        rows = slice(self._rows[senders.start], self._rows[senders.stop])
        if rows.start < rows.stop:
            changes = self.stream.written(block, self._corrupt[block] - raw)
            self._changes[rows] = changes if rows.stop - rows.start == len(changes) else changes[self._senders[senders]]

    def _shifted(self, receivers: Tensor | slice, before: int, states: Tensor) -> Tensor:
        """Return the `states` as each of some receivers gets them, [receiver, batch, token, width]."""
        rows = self._rows[before]
        shifts: Tensor = torch.tensordot(self._cut[receivers, :rows], self._changes[:rows], 1)
        return shifts.to(states.device).add_(states).to(states.dtype)

    def received(self, block: Block | None, states: Tensor) -> Tensor:
        place, states = _place(self.stream, block), states.clone()
        states[:, -self.last :] = self._shifted(place.receivers, place.before, self.tail(states))[0]
        return states

    def projected(self, block: Block, routes: list[Route], weight: Tensor, states: Tensor, output: Tensor) -> Tensor:
        own, tail = normed(block, states), output[:, -self.last :]
        for route in routes:
            receivers = _receivers_of(self.stream, block, route)
            is_cut = self._is_cut[receivers]
            if is_cut.any():
                shifted = normed(block, self._shifted(receivers[is_cut], self.stream.places[block].before, states))
                columns = route.columns[is_cut].to(output.device)
                changes = torch.bmm(shifted.sub_(own).flatten(1, 2).to(weight), weight[columns].transpose(1, 2))
                tail.index_add_(2, columns.flatten(), changes.transpose(0, 1).reshape(*tail.shape[:2], -1).to(tail))
        return output


class Slopes:
    """Adds up (clean output - corrupt output) . slope for every connection, as `sums` [sequence, receiver, sender]."""

    def __init__(self, stream: Stream, clean: Outputs, corrupt: Outputs) -> None:
        embeddings = clean[None]
        sequences, tokens, width = embeddings.shape
        self.stream = stream
        self.differences = embeddings.new_empty(sequences, len(stream.senders), tokens, width)
        for block, raw in clean.items():
            written = stream.written(block, raw - corrupt[block])
            self.differences[:, _place(stream, block).senders] = written.transpose(0, 1)
        self.sums = embeddings.new_zeros(sequences, len(stream.receivers), len(stream.senders))

    def add(self, receivers: Tensor | slice, before: int, slopes: Tensor) -> None:
        """Add the terms for the slopes at some receivers' inputs, [sequence, receiver, token, width]."""
        differences = self.differences[:, :before].flatten(2)
        self.sums[:, receivers, :before] += torch.bmm(slopes.flatten(2).to(differences), differences.transpose(1, 2))


class Differentiating(ReceiverPass):
    """A pass over the clean input, whose embeddings are moved back to a `share` of the way from the corrupt ones.

    A backward pass to `embeddings` then adds every connection's term to the `slopes`.
    """

    def __init__(self, slopes: Slopes, share: float) -> None:
        super().__init__(slopes.stream, slopes.differences.shape[2])
        self._slopes, self._share = slopes, share
        self.embeddings = torch.empty(0)

    def sent(self, block: Block | None, raw: Tensor) -> None:
        pass

    def embedded(self, states: Tensor) -> Tensor:
        moved = states.detach().clone()
        moved[:, -self.last :] -= ((1 - self._share) * self._slopes.differences[:, 0]).to(moved)
        self.embeddings = moved.requires_grad_()
        return self.embeddings.clone()

    def received(self, block: Block | None, states: Tensor) -> Tensor:
        own = states.clone()
        own.register_hook(partial(_add_block, self._slopes, _place(self.stream, block)))
        return own

    def projected(self, block: Block, routes: list[Route], weight: Tensor, states: Tensor, output: Tensor) -> Tensor:
        output.register_hook(partial(_add_heads, self._slopes, block, routes, weight, states))
        return output


def _add_block(slopes: Slopes, place: Place, gradient: Tensor) -> None:
    slopes.add(place.receivers, place.before, gradient[:, None, -slopes.differences.shape[2] :])


def _add_heads(
    slopes: Slopes, block: Block, routes: list[Route], weight: Tensor, states: Tensor, gradient: Tensor
) -> None:
    """Take each head's columns of a linear module's `gradient` back through the module and the norm by themselves."""
    tail = gradient[:, -states.shape[1] :].flatten(0, 1)
    for route in routes:
        columns = route.columns.to(tail.device)
        by_head = torch.bmm(tail[:, columns].transpose(0, 1).to(weight), weight[columns]).unflatten(1, states.shape[:2])
        if block.has_norm:
            with torch.enable_grad():
                each = states.expand(len(columns), -1, -1, -1).requires_grad_()
                outputs = normed(block, each)
            (by_head,) = torch.autograd.grad(outputs, each, by_head.to(outputs))
        slopes.add(
            _receivers_of(slopes.stream, block, route), slopes.stream.places[block].before, by_head.transpose(0, 1)
        )
