"""Sequences of like length, padded into the batches that a model reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from attnwh.models.network.decoder import source_inputs
from attnwh.models.network.network import Network
from attnwh.models.tap.blocks import Block
from attnwh.support import note
from attnwh.support.memory import ran_out

CPU_TOKENS, GPU_TOKENS = 1024, 8192
Result = TypeVar("Result")


class Tokens(Protocol):
    @property
    def token_ids(self) -> list[int]: ...

    @property
    def type_ids(self) -> list[int]: ...

    @property
    def source_tokens(self) -> int: ...


@dataclass(frozen=True)
class Batch:
    seqs: list[int]
    places: list[slice]  # where each sequence's tokens are, among the padding; of two stacks, the decoder's
    keys: list[slice]  # where those are that they attend to: the same, but for cross-attention
    inputs: dict[str, Tensor]  # each [batch, token]
    budget: int = CPU_TOKENS  # how many tokens it could have had

    @property
    def whole(self) -> Block:
        rows, keys = (slice(0, max(place.stop for place in places)) for places in (self.places, self.keys))
        return Block(slice(0, len(self.seqs)), rows, keys)


def in_batches(
    network: Network, inputs: Mapping[int, Tokens], budget: int | None, work: Callable[[Batch], Result]
) -> Iterator[tuple[Batch, Result]]:
    """Do `work` on batches of at most `budget` tokens, padding included.

    The longest come first, so lack of memory shows early. A batch that meets it is halved, as are those after it, and
    tried again, so `work` must be harmless to repeat.
    """
    budget = budget or (CPU_TOKENS if network.device.type == "cpu" else GPU_TOKENS)
    sizes = {seq: (-len(item.token_ids), item.source_tokens) for seq, item in inputs.items()}
    order = sorted(inputs, key=lambda seq: (sizes[seq], seq))
    at = 0
    while at < len(order):
        longest = len(inputs[order[at]].token_ids)
        others = order[at + 1 : at + budget // longest]
        chosen = [order[at], *takewhile(partial(_may_join, network, inputs, order[at]), others)]
        try:
            result = work(batch := pad(network, {seq: inputs[seq] for seq in chosen}, budget))
        except Exception as error:
            if len(chosen) == 1 or not ran_out(error):
                raise
            budget = len(chosen) // 2 * longest
            note(f"A batch ran out of memory. Trying again with --batch-tokens {budget}.")
        else:
            yield batch, result
            at += len(chosen)


def _may_join(network: Network, inputs: Mapping[int, Tokens], first: int, seq: int) -> bool:
    """Whether a sequence may join the batch of the `first`. With two stacks, that must hold on both sides."""
    a, b = inputs[first], inputs[seq]
    targets = (len(item.token_ids) - item.source_tokens for item in (a, b))
    return network.may_batch(*targets) and network.may_batch(a.source_tokens, b.source_tokens)


def pad(network: Network, inputs: Mapping[int, Tokens], budget: int = CPU_TOKENS) -> Batch:
    items = inputs.values()
    ids, mask, places = _padded(network, [item.token_ids[item.source_tokens :] for item in items], network.pad_id)
    tensors, keys = {"input_ids": ids, "attention_mask": mask}, places
    if network.decodes:
        ids, mask, own = _padded(network, [item.token_ids[: item.source_tokens] for item in items], network.pad_id)
        tensors, keys = tensors | source_inputs(ids, mask), own if network.stack == "cross" else places
    elif network.has_types:
        tensors["token_type_ids"] = _padded(network, [item.type_ids for item in items], 0)[0]
    return Batch(list(inputs), places, keys, {name: own.to(network.device) for name, own in tensors.items()}, budget)


def _padded(network: Network, rows: list[list[int]], filler: int) -> tuple[Tensor, Tensor, list[slice]]:
    """Rows as one tensor, with its mask and where each row lies."""
    ids = torch.full((len(rows), max(map(len, rows))), filler)
    mask, places = torch.zeros_like(ids), []
    for number, row in enumerate(rows):
        start = ids.shape[1] - len(row) if network.padding == "left" else 0
        places.append(place := slice(start, start + len(row)))
        ids[number, place], mask[number, place] = torch.tensor(row), 1
    return ids, mask, places
