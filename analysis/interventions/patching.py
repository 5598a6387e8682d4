"""Activation patching: how much of the difference between two inputs' margins passes through each head.

The model reads one input of a pair, but one part of some heads is replaced with what it was on the other input. The
method `exact` runs the model once for each head. The method `gradient` estimates every head's effect from the margin's
gradient, in a single pass.
"""

import glob
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from attnwh.analysis.interventions.pairs import Pairs, pairs
from attnwh.analysis.interventions.settings import PatchSettings
from attnwh.analysis.interventions.sweep import key_columns, note_cost, sweep
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import Summary, replay, summary
from attnwh.models.network.network import Network
from attnwh.models.network.shortcuts import can_cache_prefix
from attnwh.models.network.swap import Swap
from attnwh.models.scoring import MARGIN
from attnwh.queries.session import Session
from attnwh.schema import PartWriter, Run
from attnwh.schema.dependencies import table_files
from attnwh.schema.heads import Head, head_names
from attnwh.schema.result_store import digest, storing_parts
from attnwh.schema.results import PATCHING_SEQUENCES, UNPATCHED
from attnwh.support import AttnwhError, Doubles, counted_as, progress
from attnwh.support.executor import Advance, executing

# This reads the result's own files, because `patchings` may show an earlier patch of more pairs instead.
OF_THIS_PATCH = """
    WITH own AS (SELECT $run AS run, * FROM read_parquet($files, hive_partitioning = false))
    SELECT {} FROM internal.patch_effects('own')"""
MARGINS = OF_THIS_PATCH.format("sequences, clean_margin, corrupt_margin, meaningful") + " LIMIT 1"
STRONGEST = (
    OF_THIS_PATCH.format("patched, effect, ci_low, ci_high, sequences")
    + " ORDER BY abs(effect) DESC, layer, head LIMIT 10"
)
SAME = """
    run = $run AND corrupt_run = $corrupt_run AND part = $part AND method = $method AND direction = $direction
    AND span IS NOT DISTINCT FROM $span"""
MOST_PAIRS = f"""
    SELECT max(sequences) AS pairs FROM patchings
    WHERE {SAME} AND patched IN $patched AND (layer IS NULL) = $together"""
GRID = f"SELECT count(*) AS heads, max(sequences) AS pairs FROM head_patching WHERE {SAME}"


@dataclass(frozen=True)
class PatchJob:
    """What a worker needs to know in order to patch its piece of the task."""

    settings: PatchSettings
    corrupt: Run
    sets: list[list[Head]]
    asked: int  # how many pairs there are, including those that are left out
    left_out: int
    started: int


def patch(session: Session, settings: PatchSettings) -> Summary:
    run, corrupt = session.folder.run(settings.run), session.folder.run(settings.corrupt_run)
    task = Task(session, run, settings, workers=settings)
    if not task.has_margins:
        raise AttnwhError(f"Run {run.name!r} has no answers to measure a margin on. Ingest it with --answer-column.")
    task.network.require_editable(settings.part)
    heads = task.network.named(settings.heads) if settings.heads else task.network.active
    if gone := task.network.removed.intersection(heads):
        raise AttnwhError(
            f"The --mask of run {run.name!r} has removed {head_names(sorted(gone))}. Choose other --heads."
        )
    paired = pairs(session, task, corrupt, settings.at, in_source=_is_in_source(task, settings))
    sets = [heads] if settings.together else [[head] for head in heads]
    name = f"patching.{digest(repr((_keys(settings), sets, settings.together, len(task.docs))))}"
    lined_up = digest(repr(paired))
    storing = storing_parts(session.folder, run, name, settings, corrupt, input=lined_up, outlasts_append=True)
    with storing as stage, executing(settings) as execute:
        job = PatchJob(settings, corrupt, sets, len(task.docs), len(paired.left_out), stage.started)
        pieces = task.only(paired.lined_up).remaining(stage)
        work = ((part, piece, {seq: paired.lined_up[seq] for seq in piece.docs}) for part, piece in pieces)
        sequences = sum(len(piece.docs) for _, piece in pieces)
        if settings.method == "exact":
            note_cost(len(sets), sequences, "--heads fewer heads. --method gradient estimates them all in a few passes")
        with progress("Patching", len(sets) * sequences, "patch") as bar:
            deque(execute(partial(_write_part, job), work, bar.update), maxlen=0)
        with stage.part("unpatched") as part:
            reasons = paired.left_out.items()
            part.write_rows(UNPATCHED, (_keys(settings) | {"seq": seq, "reason": why} for seq, why in reasons))
    return _summary(session, job, paired, stage.target)


def _keys(settings: PatchSettings) -> dict[str, str | None]:
    names = ("corrupt_run", "part", "method", "direction")
    return {name: getattr(settings, name) for name in names} | {"span": settings.at}


def _is_in_source(task: Task, settings: PatchSettings) -> bool:
    """Say whether the patched part belongs to the source's tokens, as the keys and values of cross-attention do."""
    return task.network.stack == "cross" and settings.part in ("key", "value")


def _write_part(job: PatchJob, work: tuple[PartWriter, Task, dict[int, list[int] | None]], advance: Advance) -> None:
    part, task, tokens = work
    shards = replay.inputs(job.corrupt, task.docs)
    ids = {seq: np.array(stored.token_ids) for shard in shards for seq, stored in shard.items()}
    at = {seq: np.isin(np.arange(len(ids[seq])), chosen) for seq, chosen in tokens.items() if chosen}
    restoring = job.settings.direction == "restore"

    def margins(clean: Trial) -> Doubles:
        """Return [the clean margin, the corrupt margin, then each set's change of margin; row]."""
        corrupt = clean.with_tokens(ids)
        where = clean.marked(at, in_source=_is_in_source(task, job.settings)) if at else None
        donor, recipient = (clean, corrupt) if restoring else (corrupt, clean)
        donor_margins, swap = _record(task.network, donor, job, where)
        if job.settings.method == "exact":
            start = _first_change(donor, recipient, swap) if can_cache_prefix(task.network) else 0
            swept = sweep(task.network, recipient, swap, job.sets, advance, start)[:, MARGIN]
            unpatched, changes = swept[0], swept[1:] - swept[0]
        else:
            unpatched, changes = _by_gradient(task.network, recipient, swap, job.sets)
            advance(len(job.sets) * recipient.sequences)
        clean_margin, corrupt_margin = (donor_margins, unpatched) if restoring else (unpatched, donor_margins)
        return np.stack([clean_margin, corrupt_margin, *changes])

    found = task.totals(margins)
    if not np.isfinite(found).all():
        raise AttnwhError("The model gave a margin that is not finite. Ingest both runs with --dtype float32.")
    with part:
        part.write_columns(
            PATCHING_SEQUENCES,
            **{name: np.array(value, object) for name, value in _keys(job.settings).items()},
            **key_columns(job.sets, "patched", together=job.settings.together),
            seq=np.array(list(task.docs)),
            clean_margin=found[0],
            corrupt_margin=found[1],
            margin_change=found[2:],
            asked=job.asked,
            left_out=job.left_out,
            started=job.started,
        )


def _record(network: Network, donor: Trial, job: PatchJob, where: torch.Tensor | None) -> tuple[Doubles, Swap]:
    """Run the input that gives its activations. Return its margins, and the swap that puts those activations in."""
    recording, found = network.recording(job.settings.part, {layer for heads in job.sets for layer, _ in heads})
    with torch.no_grad():  # Tensors made in inference mode could not be used in a later backward pass.
        return donor.score_tensor(recording)[MARGIN].cpu().double().numpy(), Swap(job.settings.part, found, where)


def _first_change(donor: Trial, recipient: Trial, swap: Swap) -> int:
    """Find the first token that a swap can change in a causal model. Before the inputs differ, nothing does."""
    differs = donor.inputs.differs_from(recipient.inputs).cumsum(1) > 0
    return int((differs if swap.at is None else differs & swap.at.bool()).any(0).int().argmax())


def _by_gradient(network: Network, trial: Trial, swap: Swap, sets: list[list[Head]]) -> tuple[Doubles, Doubles]:
    margins, slopes = network.gate_gradients(swap, len(trial.seqs), lambda gated: trial.score_tensor(gated)[MARGIN])
    return margins, np.stack([sum(slopes[layer - 1, head - 1] for layer, head in heads) for heads in sets])


def _summary(session: Session, job: PatchJob, paired: Pairs, home: Path) -> Summary:
    settings = job.settings
    files = [glob.escape(str(path)) for path in table_files(home, PATCHING_SEQUENCES)]
    (row,) = session.rows(MARGINS, {"run": settings.run, "files": files})
    lines = [
        f"The mean margin of {counted_as(row['sequences'], 'pair')} is {row['clean_margin']:.3f} clean "
        f"and {row['corrupt_margin']:.3f} corrupt."
    ]
    if paired.left_out:
        seq, why = next(iter(paired.left_out.items()))
        lines.append(f"{counted_as(job.left_out, 'pair')} left out (see `unpatched`). The first is seq {seq}: {why}.")
    if not row["meaningful"]:
        lines.append(
            "Warning: the clean and corrupt margins hardly differ, so the effects mean nothing. "
            "Make the corrupt inputs differ in the part that decides the answer."
        )
    lines += _notes_on_other_patches(session, job, row["sequences"])
    share = "restores" if settings.direction == "restore" else "breaks"
    lines.append(f"The share of the difference that the {settings.part} {share}, largest first:")
    tables = ["patchings" if settings.together else "head_patching", PATCHING_SEQUENCES.name]
    return summary(session, settings.run, tables, "\n".join(lines), STRONGEST, files=files)


def _notes_on_other_patches(session: Session, job: PatchJob, pairs: int) -> Iterator[str]:
    """Tell the user where the views differ from this result, because other patches used other numbers of pairs."""
    settings = job.settings
    same = _keys(settings) | {"run": settings.run}
    patched = {"patched": list(map(head_names, job.sets)), "together": settings.together}
    (largest,) = session.rows(MOST_PAIRS, same | patched)
    if largest["pairs"] > pairs:
        yield f"Where a patch of more pairs is stored (up to {largest['pairs']:,}), `patchings` shows that one."
    if not settings.together:
        (grid,) = session.rows(GRID, same)
        if grid["pairs"] != pairs:
            yield (
                "`head_patching` compares heads on the same pairs, so it has "
                f"{counted_as(grid['heads'], 'head')} on {counted_as(grid['pairs'], 'pair')}. "
                "`patchings` has each head on all the pairs that it was patched on."
            )
