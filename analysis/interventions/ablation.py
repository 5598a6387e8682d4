"""What the task loses without a head (Signorelli 2021, 7.1)."""

import hashlib
from collections import deque
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.interventions.settings import AblateSettings
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import ReplaySettings, Summary, summary
from attnwh.ingest.model.adapters import Adapter
from attnwh.queries.session import Session
from attnwh.schema import Part, storing_parts
from attnwh.schema.heads import Head, head_names, parse_heads
from attnwh.schema.results import ABLATION_SEQUENCES
from attnwh.support import progress
from attnwh.support.executor import Advance, execute
from attnwh.support.settings import WorkerSettings

PART = 128  # sequences between two points at which the work can be resumed
FIGURES = "accuracy_change, loss_change, loss_ci_low, loss_ci_high, intact_accuracy, sequences"
WORST = f"SELECT layer, head, {FIGURES} FROM head_ablation WHERE run = $run ORDER BY loss_change DESC LIMIT 8"
ONE = f"SELECT removed, {FIGURES} FROM ablations WHERE run = $run AND removed = $removed AND layer IS NULL"


def ablate(session: Session, settings: AblateSettings, replaying: ReplaySettings, workers: WorkerSettings) -> Summary:
    run = session.folder.run(settings.run)
    task = Task(session, run, settings, replaying)
    adapter = task.adapter
    together = parse_heads(settings.heads, adapter.layers, adapter.heads) if settings.heads else None
    sets = [together] if together else [[head] for head in adapter.active]
    name = f"ablation.{hashlib.sha256(head_names(sets[0]).encode()).hexdigest()[:12]}" if settings.heads else "ablation"
    seqs = list(task.docs)
    with storing_parts(session.folder, run, name, settings) as stage:
        parts = [(stage.part(f"{at // PART:06d}"), seqs[at : at + PART]) for at in range(0, len(seqs), PART)]
        parts = [(part, chosen) for part, chosen in parts if not part.done]
        stand_ins = mean_outputs(task) if settings.method == "mean" else None
        tasks = ((part, task.only(chosen)) for part, chosen in parts)
        with progress("Ablating", len(sets) * sum(len(chosen) for _, chosen in parts), "pass") as bar:
            deque(execute(partial(_write_part, sets, stand_ins, settings), tasks, workers, bar.update), maxlen=0)
    if settings.heads:
        return summary(
            session, run.name, ["ablations", ABLATION_SEQUENCES], "Without them:", ONE, removed=head_names(sets[0])
        )
    return summary(session, run.name, ["head_ablation", ABLATION_SEQUENCES], "The heads whose loss hurts most:", WORST)


def _write_part(
    sets: list[list[Head]],
    stand_ins: Tensor | None,
    settings: AblateSettings,
    work: tuple[Part, Task],
    advance: Advance,
) -> None:
    part, task = work
    trials = list(task.trials(task.docs))
    scores = np.concatenate([scored(task.adapter, trial, sets, stand_ins, advance) for trial in trials], axis=-1)
    intact, ablated = scores[0], scores[1:]
    layer, head = np.array([[np.nan] * 2] if settings.heads else [heads[0] for heads in sets]).T[:, :, None]
    with part:
        part.write_columns(
            ABLATION_SEQUENCES,
            removed=np.array([head_names(heads) for heads in sets])[:, None],
            method=settings.method,
            layer=layer,
            head=head,
            seq=[seq for trial in trials for seq in trial.seqs],
            intact_loss=intact[0],
            loss_change=ablated[:, 0] - intact[0],
            intact_accuracy=intact[1],
            accuracy_change=ablated[:, 1] - intact[1],
        )


def scored(
    adapter: Adapter, trial: Trial, sets: list[list[Head]], stand_ins: Tensor | None, advance: Advance
) -> NDArray[np.float32]:
    """Score a batch intact and then without each set of heads: [1 + sets, loss or accuracy, sequence].

    The layers below a set are computed only once.
    """
    with adapter.remembering() as remembered:
        scores = [trial.score(adapter)]
    for heads in sets:
        with adapter.recalling(remembered[: min(heads)[0] - 1]):
            scores.append(trial.score(adapter.without(heads, stand_ins)))
        advance(len(trial.seqs))
    return np.stack(scores)


def mean_outputs(task: Task) -> Tensor:
    """Each head's mean output over the tokens of the scored sequences: [layer, head, value]."""
    totals: dict[int, Tensor] = {}
    tokens = 0
    for trial in task.trials(task.docs):
        present = trial.inputs["attention_mask"].bool()
        tokens += int(present.sum())

        def add(layer: int, outputs: Tensor, present: Tensor = present) -> Tensor:
            totals[layer] = outputs[present].float().sum(0) + totals.get(layer, 0)
            return outputs

        with task.adapter.editing_heads(add):
            trial.score(task.adapter)
    return torch.stack(list(totals.values())).cpu() / tokens
