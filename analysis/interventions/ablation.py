"""Ablation: how much worse a model does on its task without a head (Signorelli 2021, 7.1)."""

from collections import deque
from functools import partial

import numpy as np
import torch
from more_itertools import flatten
from torch import Tensor

from attnwh.analysis.interventions.settings import MASKED, AblateSettings
from attnwh.analysis.interventions.sweep import key_columns, note_cost, sweep
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import Summary, summary
from attnwh.models.network.swap import Swap
from attnwh.models.scoring import ACCURACY, LOSS, MARGIN
from attnwh.queries.session import Session
from attnwh.schema import PartWriter
from attnwh.schema.heads import Head, head_names
from attnwh.schema.result_store import digest, storing_parts
from attnwh.schema.results import ABLATION_SEQUENCES
from attnwh.support import progress
from attnwh.support.executor import Advance, Execute, executing

FIGURES = "accuracy_change, {0}_change, {0}_ci_low, {0}_ci_high, intact_accuracy, sequences"
WORST = f"SELECT layer, head, {FIGURES} FROM head_ablation WHERE run = $run ORDER BY {{0}}_change {{1}} LIMIT 8"
ONE = f"SELECT removed, {FIGURES} FROM ablations WHERE run = $run AND removed = $removed AND layer IS NULL"


def ablate(session: Session, settings: AblateSettings) -> Summary:
    run = session.folder.run(settings.run)
    task = Task(session, run, settings, workers=settings)
    network = task.network
    if task.labels or task.answers or network.causal:
        settings.warn_unused(MASKED)
    sets = [network.named(settings.heads)] if settings.heads else [[head] for head in network.active]
    name = f"ablation.{digest(head_names(sets[0]))}" if settings.heads else "ablation"
    storing = storing_parts(session.folder, run, name, settings, outlasts_append=True)
    with storing as stage, executing(settings) as execute:
        swap = Swap(replacements=mean_outputs(task, execute) if settings.method == "mean" else None)
        pieces = task.remaining(stage)
        sequences = sum(len(piece.docs) for _, piece in pieces)
        note_cost(len(sets), sequences, "`attnwh prune` ranks all heads by their gradients in a few passes")
        with progress("Ablating", len(sets) * sequences, "pass") as bar:
            deque(execute(partial(_write_part, sets, swap, settings), pieces, bar.update), maxlen=0)
    figure = ("margin", "ASC") if task.answers else ("loss", "DESC")
    if settings.heads:
        tables, query = ["ablations", ABLATION_SEQUENCES.name], ONE.format(*figure)
        return summary(session, run.name, tables, "Without these heads:", query, removed=head_names(sets[0]))
    title = "The heads whose removal hurts most:"
    return summary(session, run.name, ["head_ablation", ABLATION_SEQUENCES], title, WORST.format(*figure))


def _write_part(
    sets: list[list[Head]], swap: Swap, settings: AblateSettings, work: tuple[PartWriter, Task], advance: Advance
) -> None:
    part, task = work
    scores = task.scores(lambda trial: sweep(task.network, trial, swap, sets, advance))
    intact, changes = scores[0], scores[1:] - scores[0]
    with part:
        part.write_columns(
            ABLATION_SEQUENCES,
            **key_columns(sets, "removed", together=bool(settings.heads)),
            method=settings.method,
            seq=np.array(list(task.docs)),
            intact_loss=intact[LOSS],
            loss_change=changes[:, LOSS],
            intact_accuracy=intact[ACCURACY],
            accuracy_change=changes[:, ACCURACY],
            intact_margin=intact[MARGIN],
            margin_change=changes[:, MARGIN],
        )


def mean_outputs(task: Task, execute: Execute) -> dict[int, list[Tensor]]:
    """Compute each head's mean output over the tokens of the scored sequences, as a `Swap`'s replacements."""
    task.network.require_own_values("--method mean")
    tokens, sums = zip(*flatten(execute(_summed_outputs, task.first_tokens().pieces(), lambda _: None)), strict=True)
    means = {layer: torch.stack([batch_sums[layer] for batch_sums in sums]).sum(0) / sum(tokens) for layer in sums[0]}
    return {layer: [mean[None, :, None]] for layer, mean in means.items()}


def _summed_outputs(task: Task, advance: Advance) -> list[tuple[int, dict[int, Tensor]]]:
    """For each batch, return its number of tokens and each head's output summed over them."""

    def summed(trial: Trial) -> tuple[int, dict[int, Tensor]]:
        present, sums = trial.inputs.present, {}

        def add(layer: int, outputs: Tensor) -> Tensor:
            sums[layer] = outputs.transpose(1, 2)[present.to(outputs.device)].float().sum(0).cpu()
            return outputs

        with torch.inference_mode():
            task.network.editing("output", add).run_body(trial.inputs)
        return int(present.sum()), sums

    return [found for _, found in task.trials(summed)]
