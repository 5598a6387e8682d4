"""What the task loses without a head (Signorelli 2021, 7.1)."""

import hashlib
from collections import deque
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from more_itertools import chunked, flatten
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.interventions.settings import MASKED, AblateSettings
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import ReplaySettings, Summary, summary
from attnwh.ingest.model.network.network import Network
from attnwh.ingest.model.network.shortcuts import Memory, can_recall
from attnwh.queries.session import Session
from attnwh.schema import Part, storing_parts
from attnwh.schema.heads import Head, head_names
from attnwh.schema.results import ABLATION_SEQUENCES
from attnwh.support import progress
from attnwh.support.executor import Advance, Execute, executing
from attnwh.support.settings import WorkerSettings

StandIns = dict[int, Tensor] | None  # for each layer, [head, width]
PART = 128  # sequences between two points at which the work can be resumed
FIGURES = "accuracy_change, loss_change, loss_ci_low, loss_ci_high, intact_accuracy, sequences"
WORST = f"SELECT layer, head, {FIGURES} FROM head_ablation WHERE run = $run ORDER BY loss_change DESC LIMIT 8"
ONE = f"SELECT removed, {FIGURES} FROM ablations WHERE run = $run AND removed = $removed AND layer IS NULL"


def ablate(session: Session, settings: AblateSettings, replaying: ReplaySettings, workers: WorkerSettings) -> Summary:
    run = session.folder.run(settings.run)
    task = Task(session, run, settings, replaying, workers)
    network = task.network
    if task.labels or network.causal:
        settings.warn_unused(MASKED)
    together = network.named(settings.heads) if settings.heads else None
    sets = [together] if together else [[head] for head in network.active]
    name = f"ablation.{hashlib.sha256(head_names(sets[0]).encode()).hexdigest()[:12]}" if settings.heads else "ablation"
    seqs = list(task.docs)
    with storing_parts(session.folder, run, name, settings) as stage, executing(workers) as execute:
        parts = [(stage.part(f"{at // PART:06d}"), seqs[at : at + PART]) for at in range(0, len(seqs), PART)]
        parts = [(part, chosen) for part, chosen in parts if not part.done]
        stand_ins = mean_outputs(task, execute) if settings.method == "mean" else None
        tasks = ((part, task.only(chosen)) for part, chosen in parts)
        with progress("Ablating", len(sets) * sum(len(chosen) for _, chosen in parts), "pass") as bar:
            deque(execute(partial(_write_part, sets, stand_ins, settings), tasks, bar.update), maxlen=0)
    if settings.heads:
        return summary(
            session, run.name, ["ablations", ABLATION_SEQUENCES], "Without them:", ONE, removed=head_names(sets[0])
        )
    return summary(session, run.name, ["head_ablation", ABLATION_SEQUENCES], "The heads whose loss hurts most:", WORST)


def _write_part(
    sets: list[list[Head]],
    stand_ins: StandIns,
    settings: AblateSettings,
    work: tuple[Part, Task],
    advance: Advance,
) -> None:
    part, task = work
    work_on = partial(scored, task.network, sets, stand_ins, can_recall(task.network), advance)
    seqs, scored_batches = zip(*task.trials(task.docs, work_on), strict=True)
    scores = np.concatenate(scored_batches, axis=-1)
    intact, ablated = scores[0], scores[1:]
    layer, head = np.array([[np.nan] * 2] if settings.heads else [heads[0] for heads in sets]).T[:, :, None]
    with part:
        part.write_columns(
            ABLATION_SEQUENCES,
            removed=np.array([head_names(heads) for heads in sets])[:, None],
            method=settings.method,
            layer=layer,
            head=head,
            seq=np.concatenate(seqs),
            intact_loss=intact[0],
            loss_change=ablated[:, 0] - intact[0],
            intact_accuracy=intact[1],
            accuracy_change=ablated[:, 1] - intact[1],
        )


def scored(
    network: Network, sets: list[list[Head]], stand_ins: StandIns, recall: bool, advance: Advance, trial: Trial
) -> NDArray[np.float32]:
    """Score a batch intact and then without each set of heads: [1 + sets, loss or accuracy, sequence].

    If the model can `recall` them, the layers below a set are computed only once.
    """
    memory = Memory(network)
    with memory.remembering() if recall else nullcontext():
        scores = [trial.score(network)]
    for heads in sets:
        with memory.recalling(network.without(heads, stand_ins), below=min(heads)[0]) as ablated:
            scores.append(trial.score(ablated))
        advance(len(trial.seqs))
    return np.stack(scores)


def mean_outputs(task: Task, execute: Execute) -> dict[int, Tensor]:
    """Each head's mean output over the tokens of the scored sequences."""
    task.network.require_own_values("--method mean")
    parts = (task.only(seqs) for seqs in chunked(task.docs, PART))
    tokens, sums = zip(*flatten(execute(_summed_outputs, parts, lambda _: None)), strict=True)
    return {layer: torch.stack([own[layer] for own in sums]).sum(0) / sum(tokens) for layer in sums[0]}


def _summed_outputs(task: Task, advance: Advance) -> list[tuple[int, dict[int, Tensor]]]:
    """For each batch, its number of tokens and the sum over them of each head's output."""

    def summed(trial: Trial) -> tuple[int, dict[int, Tensor]]:
        present, sums = trial.inputs["attention_mask"].bool(), {}

        def add(layer: int, outputs: Tensor) -> Tensor:
            sums[layer] = outputs.transpose(1, 2)[present.to(outputs.device)].float().sum(0).cpu()
            return outputs

        with torch.inference_mode():
            task.network.editing("output", add).run_body(trial.inputs)
        return int(present.sum()), sums

    return [found for _, found in task.trials(task.docs, summed)]
