"""Finding the runs of a series. This reads their rows of `runs` directly, so it needs no catalog."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema.dependencies import table_files
from attnwh.schema.folder import Folder
from attnwh.schema.tables import RUNS
from attnwh.support import AttnwhError, unknown


def steps_by_run(folder: Folder, series: str) -> dict[str, int | None]:
    """Return the step of each run in a series, in order of step. Runs without a step come last."""
    steps = {run: step for run, (name, step) in _places(folder).items() if name == series}
    return dict(sorted(steps.items(), key=lambda item: (item[1] is None, item[1] or 0)))


def runs_of(folder: Folder, series: str) -> list[str]:
    """Return the runs of a series in order of step, or raise an error if it has none."""
    folder.require()
    runs = list(steps_by_run(folder, series))
    if runs:
        return runs
    known = {name for name, _ in _places(folder).values() if name}
    if not known:
        raise AttnwhError(f"There is no series {series!r}, nor any other. `attnwh ingest --series` makes one.")
    raise unknown("series", series, known, "ls")


def place_of(folder: Folder, run: str) -> tuple[str | None, int | None]:
    """Return a run's series and step. One that is absent or whose row is damaged has neither."""
    with suppress(OSError, ValueError, pa.ArrowException):
        (path,) = table_files(folder.run_path(run), RUNS)
        return _series_and_step(path)
    return None, None


def _places(folder: Folder) -> dict[str, tuple[str | None, int | None]]:
    return {run: place_of(folder, run) for run in folder.run_names()}


@lru_cache(maxsize=4096)  # a published file never changes
def _series_and_step(path: Path) -> tuple[str | None, int | None]:
    (row,) = pq.ParquetFile(path).read().to_pylist()
    return row.get("series"), row.get("step")
