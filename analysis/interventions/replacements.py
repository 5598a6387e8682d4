"""What takes the place of a head's activations: those of another input, or their mean."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from attnwh.analysis.interventions.pairing.pairs import corrupt_inputs
from attnwh.analysis.interventions.task import Task
from attnwh.analysis.interventions.trial import Trial, as_doubles
from attnwh.models.network.network import Network
from attnwh.models.network.swap import MLP, Swap
from attnwh.models.stream.blocks import mlp_exits
from attnwh.models.stream.mlps import recording_mlps
from attnwh.models.tap.passes import AttentionPart
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.heads import Head
from attnwh.support import AttnwhError, Doubles
from attnwh.support.parallel.executor import Advance, Execute

LENGTHS = """
    SELECT min(seq) AS seq, len(token_ids) - source_tokens AS tokens
    FROM sequences JOIN alignments USING (run, seq)
    WHERE run = ? AND seq IN ? GROUP BY tokens ORDER BY seq"""


class Recorder:
    """Records one part of some heads, and the outputs of some MLPs, on the input that gives its activations."""

    def __init__(self, network: Network, part: AttentionPart, members: Collection[Head]) -> None:
        self._network, self._part = network, part
        self._layers = {layer for layer, head in members if head != MLP}
        with_mlps = {layer for layer, head in members if head == MLP}
        self._exits = (
            {layer: each for layer, each in mlp_exits(network).items() if layer in with_mlps} if with_mlps else {}
        )

    def record(self, donor: Trial, at: Tensor | None = None) -> tuple[Doubles, Swap]:
        """Return the donor's scores, and the swap that puts its activations in."""
        recording, heads = self._network.recording(self._part, self._layers)
        recording, mlps = recording_mlps(recording, self._exits)
        with torch.no_grad():  # Tensors made in inference mode could not be used in a later backward pass.
            return as_doubles(donor.score_tensor(recording)), Swap(self._part, heads, at, mlps)


@dataclass(frozen=True)
class MeanOutputs:
    """Each layer's mean outputs, as [place, head, width]. The last place has the mean over all tokens."""

    by_layer: dict[int, Tensor]

    def swap_for(self, trial: Trial) -> Swap:
        """A position that has no mean of its own, as within an answer, gets the mean over all tokens."""
        if all(len(means) == 1 for means in self.by_layer.values()):
            return Swap(replacements={layer: [means[:, :, None]] for layer, means in self.by_layer.items()})
        places = trial.places().cpu()
        return Swap(replacements={layer: [means[places].transpose(1, 2)] for layer, means in self.by_layer.items()})


def common_length(session: Session, task: Task) -> int:
    """Return the number of tokens that all of a task's sequences have."""
    first, *others = session.rows(LENGTHS, [task.run.name, list(task.docs)])
    if others:
        raise AttnwhError(
            f"--method position-mean needs inputs that line up, but seq {first['seq']} has {first['tokens']} tokens "
            f"and seq {others[0]['seq']} has {others[0]['tokens']}. Ingest prompts of one template and length, or "
            "give --method resample with --corrupt-run."
        )
    return int(first["tokens"])


def mean_outputs(task: Task, corrupt: Run | None, places: int, execute: Execute) -> MeanOutputs:
    """Average each head's output over the task's sequences, or their `corrupt` pairs, also at so many `places`."""
    task.network.require_own_values("a mean")
    sums: dict[int, Tensor] = {}
    tokens = 0
    for count, found in execute(
        partial(_summed_outputs, corrupt, places), task.first_tokens().pieces(), lambda _: None
    ):
        sums = {layer: sums.get(layer, 0) + summed for layer, summed in found.items()}
        tokens += count
    counts = torch.tensor([*[len(task.docs)] * places, tokens])[:, None, None]
    return MeanOutputs({layer: (summed / counts).float() for layer, summed in sums.items()})


def _summed_outputs(corrupt: Run | None, places: int, task: Task, advance: Advance) -> tuple[int, dict[int, Tensor]]:
    """Return the number of tokens, and the heads' outputs summed at each place and then over all tokens."""
    others = corrupt_inputs(corrupt, task.docs) if corrupt else None

    def summed(trial: Trial) -> tuple[int, dict[int, Tensor]]:
        trial = trial.with_inputs(others) if others else trial
        present, sums = trial.inputs.present, {}

        def add(layer: int, outputs: Tensor) -> Tensor:
            by_token = outputs.transpose(1, 2)[present.to(outputs.device)].float()
            by_place = by_token.new_zeros(places + 1, *by_token.shape[1:])
            if places:
                by_place.index_add_(0, trial.places()[present].to(outputs.device), by_token)
            by_place[-1] = by_token.sum(0)
            sums[layer] = by_place.cpu().double()
            return outputs

        with torch.inference_mode():
            task.network.editing("output", add).run_body(trial.inputs)
        return int(present.sum()), sums

    tokens, totals = 0, dict[int, Tensor]()
    for _, (count, found) in task.trials(summed):
        totals = {layer: totals.get(layer, 0) + each for layer, each in found.items()}
        tokens += count
    return tokens, totals
