"""Holding a run's files against its manifests. A glob reads whatever is there, so a lost or doubled file would
otherwise give another number.

Every command does this, so it opens no data file: it compares names and sizes. `verify` adds the checksums.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema import dependencies
from attnwh.schema.containment import read_manifest, stays_inside
from attnwh.schema.part import OF_INGEST, PARTS
from attnwh.schema.results import ANALYSES, KEPT
from attnwh.schema.tables import RUNS, SEQUENCES, SKIPPED, TABLES
from attnwh.support import AttnwhError, Row, files

T = TypeVar("T")
DATA = re.compile(r"v\d+-.*\.parquet")  # the names that the views' globs match
BY_NAME = {table.name: table for table in TABLES}


@dataclass(frozen=True)
class Damage:
    """What is wrong with a run's own files, or with those of one of its results."""

    run: str
    result: str | None
    home: Path
    problems: dict[str, str]  # by file or folder, below `home`
    listed: dict[str, Row]  # what its manifests say of each file

    @property
    def lines(self) -> list[str]:
        within = f"results/{self.result}/" if self.result else ""
        return [f"{within}{name} {problem}" for name, problem in self.problems.items()]

    @property
    def spares_row(self) -> bool:
        """Whether the run's row of `runs` can be trusted."""
        return bool(self.result) or not any(name.startswith(f"{RUNS.name}/") for name in self.problems)

    @property
    def is_harmless(self) -> bool:
        """Whether it is only to kept rows, which the views can compute again."""
        return (self.result or "").partition(".")[0] == KEPT

    def __str__(self) -> str:
        found = self.lines[0] + f", and {len(self.lines) - 1:,} more (see `attnwh verify`)" * (len(self.lines) > 1)
        if self.result:
            return (
                f"The result {self.result} of run {self.run!r} is damaged: {found}. "
                f"Restore {self.home} from a copy, or delete it and repeat the command that made it."
            )
        return (
            f"Run {self.run!r} is damaged: {found}. Restore {self.home} from a copy, "
            "ingest it again with --replace, or remove it with `attnwh drop`."
        )


def markers(root: Path, run: str = "run=*") -> frozenset[Path]:
    """The ids of runs and their results, which change whenever one is published, replaced or dropped."""
    patterns = (f"{run}/id-*", f"{run}/results/*/id-*")
    # Path.glob fails if a folder goes while it is listed.
    return frozenset(root / name for pattern in patterns for name in glob.glob(pattern, root_dir=root))  # noqa: PTH207


def steadily(run: Path, look: Callable[[Path], list[T]]) -> list[T]:
    """What is wrong with a run. If it is replaced or dropped meanwhile, its files only seem lost: look again."""
    while os.path.lexists(run):
        before = markers(run, ".")
        if not (found := look(run)) or (markers(run, ".") == before and os.path.lexists(run)):
            return found
    return []


def survey(run: Path) -> list[Damage]:
    return steadily(run, lambda run: [each for each in inspect(run) if each.problems])


def refuse(run: Path, result: str | None = None) -> None:
    """Raise an error if a run's own files are damaged or, given the name of a result, that result's."""
    for each in survey(run):
        if each.result == result:
            raise AttnwhError(str(each))


def inspect(run: Path) -> Iterator[Damage]:
    """The run and each of its results, with whatever problems they have."""
    name, owners = run.name.removeprefix("run="), dict[str, str]()
    own = _sizes(run) | _sizes(run, f"results/{OF_INGEST}/")
    listed, problems = _compared(run, own)
    if not any(file.startswith(f"{RUNS.name}/") for file in listed):
        problems[f"{RUNS.name}/"] = "is missing from the manifests"
    elif not problems and not (run / PARTS).exists():
        problems |= _lost_parts(run, listed)
    yield Damage(name, None, run, problems, listed)
    results = sorted(entry.name for entry in _entries(run / "results") if entry.name != OF_INGEST)
    for result in sorted(results, key=len):  # a copy has the longer name
        listed, problems = _compared(home := run / "results" / result, _sizes(home))
        if not (listed or problems or any(home.glob("id-*"))):  # some other program's
            continue
        if not (record := next((file for file in listed if file.startswith(f"{ANALYSES.name}/")), None)):
            problems[f"{ANALYSES.name}/"] = "is missing from the manifests"
        elif owners.setdefault(record, result) != result:
            problems[""] = f"is a copy of {owners[record]}, and doubles its rows"
        elif not problems and len(_manifests(home)) < 2:  # that of its record, and at least one of its rows
            problems["manifest/"] = "has lost a part"
        elif not problems:
            problems |= _outdated(run, home)
        yield Damage(name, result, home, problems, listed)


def _outdated(run: Path, home: Path) -> dict[str, str]:
    """`annotate` sets a result aside when its spans change. But its other run may have been annotated elsewhere."""
    if not (home / dependencies.SPAN_RECORD).exists() or not (result := dependencies.StoredResult.at(run, home)):
        return {}
    try:
        others = result.span_record.keys() - dependencies.ids_of(run)
        runs = {run_id: other for run_id in others if (other := dependencies.find_run(run.parent, run_id))}
    except (OSError, AttnwhError):
        return {dependencies.SPAN_RECORD: "cannot be read"}
    with suppress(OSError, pa.ArrowException):  # spans that are damaged, which is reported with their own run
        for other in result.changed_spans(runs):
            name = dependencies.run_name(other)
            return {"": f"rests on spans of run {name!r} that have changed (`attnwh repair` sets it aside)"}
    return {}


def _manifests(home: Path) -> set[str]:
    return {entry.name for entry in _entries(home / "manifest") if re.fullmatch(r"[^.].*\.json", entry.name)}


def _compared(home: Path, present: dict[str, int]) -> tuple[dict[str, Row], dict[str, str]]:
    """What a folder's manifests list, and wherein the files that are `present` differ from that."""
    listed: dict[str, Row] = {}
    problems: dict[str, str] = {}
    manifests = _manifests(home)
    try:
        manifests |= set(map(str, files.read_json(home / PARTS))) if (home / PARTS).exists() else set()  # not in 1.0
    except (OSError, AttnwhError, TypeError):
        problems[PARTS] = "cannot be read"
    if not all(map(stays_inside, manifests)):
        manifests, problems[PARTS] = _manifests(home), "names a file outside the folder"
    for name in sorted(manifests):
        try:
            entries = read_manifest(home / "manifest" / name)
            listed |= {file: entry for file, entry in entries.items() if entry["sha256"] and entry["rows"] > 0}
        except (OSError, AttnwhError, AttributeError, KeyError, TypeError) as error:
            problems[f"manifest/{name}"] = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
    for name, entry in listed.items():
        if (size := present.get(name)) is None:
            problems[name] = "is missing"
        elif not size or size != entry.get("bytes", size):  # nor did it record sizes
            problems[name] = f"has changed since it was written, to {size:,} bytes"
    return listed, problems | dict.fromkeys(
        sorted(present.keys() - listed.keys()), "is in no manifest (if it is a copy, delete it)"
    )


def _lost_parts(run: Path, listed: dict[str, Row]) -> dict[str, str]:
    """Where no list of the parts was kept, one that is lost with its manifest shows in the count of inputs."""
    tables = [(name.partition("/")[0], name) for name in listed]
    file = next(name for table, name in tables if table == RUNS.name)
    try:
        wanted = sum(column[0].as_py() for column in pq.ParquetFile(run / file).read(["sequences", "skipped"]).columns)
    except (OSError, pa.ArrowException):
        return {file: "cannot be read"}
    found = sum(listed[name]["rows"] for table, name in tables if table in (SEQUENCES.name, SKIPPED.name))
    return {} if found == wanted else {"manifest/": f"lists {found:,} of the run's {wanted:,} inputs"}


def _sizes(home: Path, within: str = "") -> dict[str, int]:
    """The size of each file of a run or a result that a view would read."""
    sizes = {}
    for table in (BY_NAME[entry.name] for entry in _entries(home / within) if entry.name in BY_NAME):
        top = within + table.name
        layers = (f"{top}/{entry.name}" for entry in _entries(home / top) if entry.name.startswith("layer="))
        for folder in layers if table.layered else [top]:
            for entry in _entries(home / folder):
                with suppress(OSError):  # a broken link, say, which then counts as missing
                    if DATA.fullmatch(entry.name):
                        sizes[f"{folder}/{entry.name}"] = entry.stat().st_size
    return sizes


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
