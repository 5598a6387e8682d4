"""Sequences of like length, padded into the batches that a model reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.model.adapters import Adapter

CPU_TOKENS, GPU_TOKENS = 2048, 8192


@dataclass(frozen=True)
class Batch:
    seqs: list[int]
    places: list[slice]  # where each sequence's tokens are, among the padding
    inputs: dict[str, Tensor]  # each [batch, token]


def batches(adapter: Adapter, inputs: Mapping[int, Alignment], budget: int | None = None) -> Iterator[Batch]:
    """Batches of at most `budget` tokens, padding included. The longest come first, so lack of memory shows early."""
    budget = budget or (CPU_TOKENS if adapter.device.type == "cpu" else GPU_TOKENS)
    order = sorted(inputs, key=lambda seq: (-len(inputs[seq].token_ids), seq))
    at = 0
    while at < len(order):
        size = max(1, budget // len(inputs[order[at]].token_ids))
        chosen = order[at : at + size]
        if adapter.padding == "never":
            chosen = [seq for seq in chosen if len(inputs[seq].token_ids) == len(inputs[chosen[0]].token_ids)]
        yield pad(adapter, {seq: inputs[seq] for seq in chosen})
        at += len(chosen)


def pad(adapter: Adapter, inputs: Mapping[int, Alignment]) -> Batch:
    width = max(len(item.token_ids) for item in inputs.values())
    ids = torch.full((len(inputs), width), adapter.pad_id)
    types, mask, places = torch.zeros_like(ids), torch.zeros_like(ids), []
    for row, item in enumerate(inputs.values()):
        start = width - len(item.token_ids) if adapter.padding == "left" else 0
        places.append(place := slice(start, start + len(item.token_ids)))
        ids[row, place] = torch.tensor(item.token_ids)
        types[row, place] = torch.tensor(item.type_ids)
        mask[row, place] = 1
    tensors = {"input_ids": ids, "attention_mask": mask} | ({"token_type_ids": types} if adapter.has_types else {})
    return Batch(list(inputs), places, {name: tensor.to(adapter.device) for name, tensor in tensors.items()})
