"""Activation patching: how much of the difference between two inputs' margins passes through each head.

The model reads one input of a pair, but for one part of some heads, which is as it was on the other. `exact` runs
the model for each head. `gradient` takes the margin's slope at the start of each of those moves, all from one pass.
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
from attnwh.analysis.interventions.sweep import key_columns, sweep
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import ReplaySettings, Summary, replay, summary
from attnwh.models.network.network import Network
from attnwh.models.network.shortcuts import can_cache_prefix
from attnwh.models.network.swap import Swap
from attnwh.models.scoring import MARGIN
from attnwh.queries.session import Session
from attnwh.schema import Part, Run
from attnwh.schema.dependencies import table_files
from attnwh.schema.heads import Head, head_names
from attnwh.schema.result_store import digest, storing_parts
from attnwh.schema.results import PATCHING_SEQUENCES, UNPATCHED
from attnwh.support import AttnwhError, Doubles, counted_as, progress
from attnwh.support.executor import Advance, executing
from attnwh.support.settings import WorkerSettings

# From the result's own files, since `patchings` shows an earlier patch of more pairs in its place.
OWN = """
    WITH own AS (SELECT $run AS run, * FROM read_parquet($files, hive_partitioning = false))
    SELECT {} FROM patch_effects('own')"""
MARGINS = OWN.format("sequences, clean_margin, corrupt_margin, meaningful") + " LIMIT 1"
STRONGEST = (
    OWN.format("patched, effect, ci_low, ci_high, sequences") + " ORDER BY abs(effect) DESC, layer, head LIMIT 10"
)
SAME = """
    run = $run AND corrupt_run = $corrupt_run AND part = $part AND method = $method AND direction = $direction
    AND span IS NOT DISTINCT FROM $span"""
MOST_PAIRS = f"""
    SELECT max(sequences) AS pairs FROM patchings
    WHERE {SAME} AND patched IN $patched AND (layer IS NULL) = $together"""
GRID = f"SELECT count(*) AS heads, max(sequences) AS pairs FROM head_patching WHERE {SAME}"


@dataclass(frozen=True)
class Plan:
    """What every piece of the work is given."""

    settings: PatchSettings
    corrupt: Run
    sets: list[list[Head]]
    asked: int  # how many pairs, with those left out
    left_out: int
    started: int


def patch(session: Session, settings: PatchSettings, replaying: ReplaySettings, workers: WorkerSettings) -> Summary:
    run, corrupt = session.folder.run(settings.run), session.folder.run(settings.corrupt_run)
    task = Task(session, run, settings, replaying, workers)
    if not task.has_margins:
        raise AttnwhError(f"Run {run.name!r} has no answers, and so no margin. Ingest it with --answer-column.")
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
    with storing as stage, executing(workers) as execute:
        plan = Plan(settings, corrupt, sets, len(task.docs), len(paired.left_out), stage.started)
        pieces = task.only(paired.lined_up).remaining(stage)
        work = ((part, piece, {seq: paired.lined_up[seq] for seq in piece.docs}) for part, piece in pieces)
        with progress("Patching", len(sets) * sum(len(piece.docs) for _, piece in pieces), "patch") as bar:
            deque(execute(partial(_write_part, plan), work, bar.update), maxlen=0)
        with stage.part("unpatched") as part:
            reasons = paired.left_out.items()
            part.write_rows(UNPATCHED, (_keys(settings) | {"seq": seq, "reason": why} for seq, why in reasons))
    return _summary(session, plan, paired, stage.target)


def _keys(settings: PatchSettings) -> dict[str, str | None]:
    names = ("corrupt_run", "part", "method", "direction")
    return {name: getattr(settings, name) for name in names} | {"span": settings.at}


def _is_in_source(task: Task, settings: PatchSettings) -> bool:
    """Say whether the patched part belongs to the source's tokens, as the keys and values of cross-attention do."""
    return task.network.stack == "cross" and settings.part in ("key", "value")


def _write_part(plan: Plan, work: tuple[Part, Task, dict[int, list[int] | None]], advance: Advance) -> None:
    part, task, tokens = work
    shards = replay.inputs(plan.corrupt, task.docs)
    ids = {seq: np.array(stored.token_ids) for shard in shards for seq, stored in shard.items()}
    at = {seq: np.isin(np.arange(len(ids[seq])), own) for seq, own in tokens.items() if own}
    order = 1 if plan.settings.direction == "restore" else -1

    def margins(clean: Trial) -> Doubles:
        """[clean, corrupt, and each set's change; reading]"""
        corrupt = clean.with_tokens(ids)
        where = clean.marked(at, in_source=_is_in_source(task, plan.settings)) if at else None
        giver, taker = (clean, corrupt)[::order]
        given, swap = _taken(task.network, giver, plan, where)
        if plan.settings.method == "exact":
            start = _first_change(giver, taker, swap) if can_cache_prefix(task.network) else 0
            swept = sweep(task.network, taker, swap, plan.sets, advance, start)[:, MARGIN]
            unpatched, changes = swept[0], swept[1:] - swept[0]
        else:
            unpatched, changes = _by_gradient(task.network, taker, swap, plan.sets)
            advance(len(plan.sets) * taker.sequences)
        return np.stack([*(given, unpatched)[::order], *changes])

    found = task.totals(margins)
    if not np.isfinite(found).all():
        raise AttnwhError("The model gave a margin that is not finite. Ingest both runs with --dtype float32.")
    with part:
        part.write_columns(
            PATCHING_SEQUENCES,
            **{name: np.array(value, object) for name, value in _keys(plan.settings).items()},
            **key_columns(plan.sets, "patched", together=plan.settings.together),
            seq=np.array(list(task.docs)),
            clean_margin=found[0],
            corrupt_margin=found[1],
            margin_change=found[2:],
            asked=plan.asked,
            left_out=plan.left_out,
            started=plan.started,
        )


def _taken(network: Network, giver: Trial, plan: Plan, where: torch.Tensor | None) -> tuple[Doubles, Swap]:
    """The margins of the input that gives its activations, and the swap that puts those in."""
    recording, found = network.recording(plan.settings.part, {layer for heads in plan.sets for layer, _ in heads})
    with torch.no_grad():  # what inference mode makes cannot be differentiated against
        return giver.score_tensor(recording)[MARGIN].cpu().double().numpy(), Swap(plan.settings.part, found, where)


def _first_change(giver: Trial, taker: Trial, swap: Swap) -> int:
    """In a causal model, the first token that a swap can change. Until two inputs differ, their activations do not."""
    differs = giver.inputs.differs_from(taker.inputs).cumsum(1) > 0
    return int((differs if swap.at is None else differs & swap.at.bool()).any(0).int().argmax())


def _by_gradient(network: Network, trial: Trial, swap: Swap, sets: list[list[Head]]) -> tuple[Doubles, Doubles]:
    margins, slopes = network.gate_gradients(swap, len(trial.seqs), lambda gated: trial.score_tensor(gated)[MARGIN])
    return margins, np.stack([sum(slopes[layer - 1, head - 1] for layer, head in heads) for heads in sets])


def _summary(session: Session, plan: Plan, paired: Pairs, home: Path) -> Summary:
    settings = plan.settings
    files = [glob.escape(str(path)) for path in table_files(home, PATCHING_SEQUENCES)]
    (row,) = session.rows(MARGINS, {"run": settings.run, "files": files})
    lines = [
        f"The mean margin of {counted_as(row['sequences'], 'pair')} is {row['clean_margin']:.3f} clean "
        f"and {row['corrupt_margin']:.3f} corrupt."
    ]
    if paired.left_out:
        seq, why = next(iter(paired.left_out.items()))
        lines.append(f"{counted_as(plan.left_out, 'pair')} left out (see `unpatched`). The first is seq {seq}: {why}.")
    if not row["meaningful"]:
        lines.append(
            "Warning: the margins hardly differ, so the effects mean nothing. Corrupt what decides the answer."
        )
    lines += _beside_others(session, plan, row["sequences"])
    share = "restores" if settings.direction == "restore" else "breaks"
    lines.append(f"The share of the difference that the {settings.part} {share}, largest first:")
    tables = ["patchings" if settings.together else "head_patching", PATCHING_SEQUENCES.name]
    return summary(session, settings.run, tables, "\n".join(lines), STRONGEST, files=files)


def _beside_others(session: Session, plan: Plan, pairs: int) -> Iterator[str]:
    """Say where the views give other figures than this patch, because there are patches of other numbers of pairs."""
    settings = plan.settings
    same = _keys(settings) | {"run": settings.run}
    own = {"patched": list(map(head_names, plan.sets)), "together": settings.together}
    (largest,) = session.rows(MOST_PAIRS, same | own)
    if largest["pairs"] > pairs:
        yield f"Where a patch of more pairs is stored (up to {largest['pairs']:,}), `patchings` shows that one."
    if not settings.together:
        (grid,) = session.rows(GRID, same)
        if grid["pairs"] != pairs:
            yield (
                f"A grid rests on one set of pairs, so `head_patching` has {counted_as(grid['heads'], 'head')} on "
                f"{counted_as(grid['pairs'], 'pair')}. `patchings` has each head on all of its own."
            )
