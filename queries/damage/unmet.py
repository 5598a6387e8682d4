"""The results whose files are sound, but which rest on something that is missing or cannot be checked."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from attnwh.schema import Folder, staging
from attnwh.schema.dependencies import OTHER_RUNS, StoredResult, run_name, runs_by_id, stored_results
from attnwh.support import AttnwhError


def missing_runs(folder: Folder, only: str | None = None) -> Iterator[str]:
    """A sentence for each result that is hidden because a run that it rests on is not in the warehouse."""
    if not list(_waiting(folder)):
        return
    with staging.standing_still(folder):  # a run that is being replaced or dropped may only seem to be missing
        waiting = [(result, present) for result, present in _waiting(folder) if only in (None, result.run_name)]
    for result, present in waiting:
        yield (
            f"The result {result.home.name} of run {result.run_name!r} rests on {_named(folder, result, present)}, "
            "which is not in this warehouse. The result is kept, and is shown again once that run's folder is "
            f"copied here. To do without it, delete {result.home}."
        )


def _waiting(folder: Folder) -> Iterator[tuple[StoredResult, set[str]]]:
    """Each result that lacks a run which was not dropped here, with the names of the runs that it does have."""
    results, dropped = stored_results(folder.path), staging.dropped_ids(folder)
    runs = runs_by_id(folder.path) if results else {}
    for result in results:
        missing = set(result.depends_on) - runs.keys()
        if missing and not missing & dropped:
            yield result, {run_name(runs[run_id]) for run_id in result.depends_on if run_id in runs}


def _named(folder: Folder, result: StoredResult, present: set[str]) -> str:
    names = {result.settings.get(option) for option in OTHER_RUNS} - present - {None}
    described = [
        f"{'another run' if name in folder.run_names() else 'run'} {name!r}" for name in sorted(map(str, names))
    ]
    return " and ".join(described) or f"another run {result.run_name!r}"


def unchecked_spans(folder: Folder) -> Iterator[str]:
    """A warning for each result of an earlier release, which kept no record of its spans, that is older than they."""
    results = [result for result in stored_results(folder.path) if result.spans_read.names]
    runs = runs_by_id(folder.path) if results else {}
    for result in results:
        if _is_doubtful(result, runs):
            yield (
                f"Warning: the result {result.home.name} of run {result.run_name!r} may rest on spans that have "
                "changed, since an earlier attnwh attached spans after it. Repeat the command that made it."
            )


def _is_doubtful(result: StoredResult, runs: dict[str, Path]) -> bool:
    with suppress(AttnwhError, OSError, pa.ArrowException):  # damage, which is reported apart from this
        if record := result.span_record:
            return any(each.get("doubtful") for each in record.values())
        return any(result.predates_spans(runs[run_id]) for run_id in result.depends_on if run_id in runs)
    return False
