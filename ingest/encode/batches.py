"""Sequences of like length, padded into the batches that a model reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from attnwh.ingest.model.network.network import Network
from attnwh.ingest.model.tap.blocks import Block
from attnwh.support import note
from attnwh.support.memory import ran_out

CPU_TOKENS, GPU_TOKENS = 2048, 8192
Result = TypeVar("Result")


class Tokens(Protocol):
    @property
    def token_ids(self) -> list[int]: ...

    @property
    def type_ids(self) -> list[int]: ...


@dataclass(frozen=True)
class Batch:
    seqs: list[int]
    places: list[slice]  # where each sequence's tokens are, among the padding
    inputs: dict[str, Tensor]  # each [batch, token]
    budget: int = CPU_TOKENS  # how many tokens it could have had

    @property
    def whole(self) -> Block:
        tokens = slice(0, self.inputs["input_ids"].shape[1])
        return Block(slice(0, len(self.seqs)), tokens, tokens)


def in_batches(
    network: Network, inputs: Mapping[int, Tokens], budget: int | None, work: Callable[[Batch], Result]
) -> Iterator[tuple[Batch, Result]]:
    """Do `work` on batches of at most `budget` tokens, padding included.

    The longest come first, so lack of memory shows early. A batch that meets it is halved, as are those after it, and
    tried again, so `work` must be harmless to repeat.
    """
    budget = budget or (CPU_TOKENS if network.device.type == "cpu" else GPU_TOKENS)
    order = sorted(inputs, key=lambda seq: (-len(inputs[seq].token_ids), seq))
    at = 0
    while at < len(order):
        longest = len(inputs[order[at]].token_ids)
        chosen = order[at : at + max(1, budget // longest)]
        if network.anatomy.padding == "never":
            chosen = [seq for seq in chosen if len(inputs[seq].token_ids) == longest]
        try:
            result = work(batch := pad(network, {seq: inputs[seq] for seq in chosen}, budget))
        except (MemoryError, RuntimeError) as error:
            if len(chosen) == 1 or not ran_out(error):
                raise
            budget = len(chosen) // 2 * longest
            note(f"A batch ran out of memory. Trying again with --batch-tokens {budget}.")
        else:
            yield batch, result
            at += len(chosen)


def pad(network: Network, inputs: Mapping[int, Tokens], budget: int = CPU_TOKENS) -> Batch:
    width = max(len(item.token_ids) for item in inputs.values())
    ids = torch.full((len(inputs), width), network.pad_id)
    types, mask, places = torch.zeros_like(ids), torch.zeros_like(ids), []
    for row, item in enumerate(inputs.values()):
        start = width - len(item.token_ids) if network.anatomy.padding == "left" else 0
        places.append(place := slice(start, start + len(item.token_ids)))
        ids[row, place] = torch.tensor(item.token_ids)
        types[row, place] = torch.tensor(item.type_ids)
        mask[row, place] = 1
    tensors = {"input_ids": ids, "attention_mask": mask} | ({"token_type_ids": types} if network.has_types else {})
    return Batch(list(inputs), places, {name: tensor.to(network.device) for name, tensor in tensors.items()}, budget)
