"""Scoring a batch with each of many sets of heads swapped: the inner loop of ablation and of exact patching."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from more_itertools import chunked, padded
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.interventions.task import Trial
from attnwh.ingest.extract.outputs.scoring import LOSS, MARGIN
from attnwh.models.network.anatomy import alike
from attnwh.models.network.network import Network
from attnwh.models.network.shortcuts import Memory, can_recall, can_resume, resuming
from attnwh.models.network.swap import Swap
from attnwh.schema.heads import Head, head_names
from attnwh.support import Doubles
from attnwh.support.executor import Advance

CPU_TOKENS = 512  # in a pass, beyond which a CPU gains nothing from more
Rerun = Callable[[Network, int], Doubles]  # given a network, and the lowest layer that it edits


def sweep(
    network: Network, trial: Trial, swap: Swap, sets: list[list[Head]], advance: Advance, start: int = 0
) -> Doubles:
    """The figures with no head swapped, and then with each set: [1 + sets, figure, reading].

    `start` is the first token whose state a swap can change. Where the batch is small, several sets share a pass, each
    in a copy of it.
    """
    room = min(trial.budget, CPU_TOKENS) if network.device.type == "cpu" else trial.budget
    tokens = sum(trial.inputs[f"{side}input_ids"].numel() for side in trial.sides)
    copies = 1 if network.padding == "alone" else max(1, min(room // tokens, len(sets), network.heads))
    trial = replace(trial, inputs=network.ready(trial.inputs))
    trial, unchanged = _repeated(trial, copies), network.swapping(swap, [[]])
    intact, rerun = _quickest(unchanged, trial, start) if len(sets) > 2 * copies else _plainly(unchanged, trial)
    scores = np.split(intact, copies, axis=1)[:1]
    for group in chunked(sets, copies):
        found = rerun(network.swapping(swap, list(padded(group, [], copies))), min(map(min, group))[0])
        scores += np.split(found, copies, axis=1)[: len(group)]
        advance(len(group) * trial.sequences)
    return np.stack(scores)


def keys_of(sets: list[list[Head]], name: str, *, together: bool) -> dict[str, NDArray[Any]]:
    """The columns that tell the sets apart in a result, each [set, 1]. Heads taken `together` have no layer or head."""
    layer, head = np.array([[np.nan] * 2 if together else heads[0] for heads in sets]).T[:, :, None]
    return {name: np.array([head_names(heads) for heads in sets])[:, None], "layer": layer, "head": head}


def _repeated(trial: Trial, copies: int) -> Trial:
    def repeated(tensor: Tensor) -> Tensor:
        return torch.cat([tensor] * copies)

    inputs = {name: repeated(ids) for name, ids in trial.inputs.items()}
    return replace(trial, inputs=inputs, targets=trial.targets.each(repeated))


def _plainly(network: Network, trial: Trial) -> tuple[Doubles, Rerun]:
    return trial.score(network), lambda edited, _: trial.score(edited)


def _quickest(network: Network, trial: Trial, start: int) -> tuple[Doubles, Rerun]:
    """The unchanged figures, and a way of running again with every shortcut that gives those on this batch."""
    plain = _plainly(network, trial)
    read = _read(network, trial)
    start = min(start, int(read.int().argmax(1).min())) if can_resume(network) else 0
    for first, narrow in dict.fromkeys([(start, True), (start, False), (0, True), (0, False)]):
        with suppress(Exception):  # as from a model that keeps no cache
            intact, rerun = _shortened(network, trial, first, read[:, first:] if narrow else None)
            again = rerun(network, max(network.layers))
            both = (torch.from_numpy(each[[LOSS, MARGIN]]) for each in (plain[0], again))  # a foil's has no loss
            if alike(*(each.to(network.model.dtype) for each in both)):
                return intact, rerun
    return plain


def _read(network: Network, trial: Trial) -> Tensor:
    """The tokens whose states give the figures, [reading, token]. A classifier is taken to read an end."""
    if trial.targets.ids.ndim == 2:
        return trial.targets.wanted
    present: Tensor = trial.inputs["attention_mask"].bool()
    count = present.cumsum(1)
    last = count == count[:, -1:]
    return present & (last if network.causal else last | (count == 1))


def _shortened(network: Network, trial: Trial, start: int, read: Tensor | None) -> tuple[Doubles, Rerun]:
    memory, inputs = Memory(network, read), resuming(network, trial.inputs, start)
    rest = replace(trial, targets=trial.targets.each(lambda ids: ids[:, start:] if ids.ndim == 2 else ids))

    def rerun(edited: Network, below: int) -> Doubles:
        with memory.recalling(edited, below) as shortened:
            return replace(rest, inputs=inputs()).score(shortened)

    with memory.remembering() if can_recall(network) else nullcontext():
        return rerun(network, 1), rerun
