"""What a stored result rests on: one or more runs and, for some analyses, the spans that were attached to those.

A result names its runs by id, in `analyses.depends_on`. A run keeps its earlier ids when it is appended to, so the
result still finds it. The spans are recorded as one digest for each run, in the result's `spans.json`.
"""

import glob
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema.results import ANALYSES, SPANS
from attnwh.schema.table import Table
from attnwh.schema.tables import RUNS
from attnwh.support import AttnwhError, Row, files

ATTACHED = "spans"  # the result that holds the spans of `annotate`
RESULTS, OUTDATED = "results/*", "outdated/*/*"  # where a run has the results that are shown, and those set aside
SPAN_RECORD = "spans.json"
DIGEST = re.compile(r"\.[0-9a-f]{12}$")  # at the end of a result's name
OTHER_RUNS = ("corrupt_run", "base_run", "test_run", "weights_from")  # the settings that name a second run
SPANS_OF_TASK = {
    "entities": ["entity"],
    "relations": ["e1", "e2"],
    "supporting-facts": ["question", "supporting fact", "other sentence"],
}
SPANS_OF_LAYERS = [*SPANS_OF_TASK["supporting-facts"], "answer", "predicted answer"]


@dataclass(frozen=True)
class SpansRead:
    """The spans that an analysis reads, by name, and whether their labels matter to it."""

    names: tuple[str, ...] = ()
    labels: bool = False

    @classmethod
    def by(cls, result: str, settings: Mapping[str, Any]) -> "SpansRead":
        """It follows from the result's name and settings, so that it is known for those of earlier releases too."""
        analysis = result.partition(".")[0]
        if analysis == "patching" and settings.get("at"):
            return cls((settings["at"],))
        if analysis == "edge-probe":
            names = SPANS_OF_TASK.get(settings.get("task") or "", [settings.get("span"), settings.get("second_span")])
            return cls(tuple(name for name in names if name), labels=True)
        return cls(tuple(SPANS_OF_LAYERS)) if analysis == "layers" else cls()

    def record(self, attached: Path, inputs: int) -> Row:
        """What is recorded of these spans in a run's first `inputs`. `attached` is the folder that holds them."""
        return {"inputs": inputs, "digest": _digest(tuple(table_files(attached, SPANS)), self, inputs)}

    def are_among(self, attached: Path) -> bool:
        paths = table_files(attached, SPANS)
        return any(name in self.names for path in paths for name in pq.ParquetFile(path).read(["name"])[0].to_pylist())


@lru_cache(maxsize=256)  # a published file never changes
def _digest(paths: tuple[Path, ...], read: SpansRead, inputs: int) -> str:
    columns = ["seq", "name", "char_start", "char_end"] + ["label"] * read.labels
    rows = (row for path in paths for row in pq.ParquetFile(path).read(columns).to_pylist())
    spans = sorted(json.dumps(list(row.values())) for row in rows if row["name"] in read.names and row["seq"] < inputs)
    return hashlib.sha256("\n".join(spans).encode()).hexdigest()


@dataclass(frozen=True)
class StoredResult:
    """A result's folder, with what its row of `analyses` says."""

    run: Path
    home: Path
    settings: dict[str, Any]
    created: str
    depends_on: list[str]

    @classmethod
    def at(cls, run: Path, home: Path) -> "StoredResult | None":
        """None if the folder has no row that can be read: it is damaged, which is reported elsewhere, or has gone."""
        row = _only_row(home, ANALYSES) or {}
        with suppress(KeyError, TypeError, ValueError):
            return cls(run, home, dict(json.loads(row["settings"])), row["created"], list(row["depends_on"]))
        return None

    @property
    def run_name(self) -> str:
        return run_name(self.run)

    @property
    def label(self) -> str:
        return f"{DIGEST.sub('', self.home.name)} of {self.run_name}"

    @property
    def command(self) -> tuple[str, dict[str, Any]]:
        """What was asked for: the analysis, its run and its settings."""
        return self.label, self.settings

    @property
    def spans_read(self) -> SpansRead:
        return SpansRead.by(self.home.name, self.settings)

    @property
    def span_record(self) -> dict[str, Row]:
        """By run id, what the spans were when it was computed. Empty if it reads none, or is of an earlier release."""
        path = self.home / SPAN_RECORD
        record = files.read_json(path) if path.exists() else {}
        if not isinstance(record, dict) or not all(map(_is_span_record, record.values())):
            raise AttnwhError(f"{path} is damaged. Restore it from a copy.")
        return record

    def changed_spans(self, runs: Mapping[str, Path], replaced: Mapping[Path, Path] | None = None) -> list[Path]:
        """Which of `runs`, given by id, now have other spans than it rests on.

        `replaced` gives, for a run whose spans are about to be replaced, the folder that holds the new ones.
        """
        changed = []
        for run_id, then in self.span_record.items():
            if run := runs.get(run_id):
                attached = (replaced or {}).get(run, attached_spans(run))
                if self.spans_read.record(attached, then["inputs"])["digest"] != then["digest"]:
                    changed.append(run)
        return changed

    def predates_spans(self, run: Path) -> bool:
        """Whether, for a result without a record, spans that it reads may have been attached to a run after it."""
        spans = StoredResult.at(run, attached_spans(run))
        return bool(spans and spans.created > self.created and self.spans_read.are_among(spans.home))


def _is_span_record(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("inputs"), int) and "digest" in value


def run_name(run: Path) -> str:
    return run.name.removeprefix("run=")


def attached_spans(run: Path) -> Path:
    return run / "results" / ATTACHED


def span_files(run: Path) -> list[Path]:
    """The files of a run's attached spans. Their names change with each `annotate`."""
    return table_files(attached_spans(run), SPANS)


def table_files(home: Path, table: Table) -> list[Path]:
    return _matches(home, f"{table.name}/v*-*.parquet")


def sizes_by_id(run: Path) -> dict[str, int]:
    """How many inputs a run had under each of its ids, the present one last. Empty if its row cannot be read."""
    row = _only_row(run, RUNS) or {}
    with suppress(KeyError, TypeError, ValueError):
        earlier = dict(zip(row.get("earlier_ids") or [], row.get("earlier_inputs") or [], strict=True))
        return earlier | {row["run_id"]: row["sequences"] + row["skipped"]}
    return {}


def ids_of(run: Path) -> set[str]:
    """A run's id and its earlier ones. Its marker or its row may be lost, so both are read."""
    return {*sizes_by_id(run), *(marker.name.removeprefix("id-") for marker in _matches(run, "id-*"))}


def runs_by_id(root: Path) -> dict[str, Path]:
    """The folders of a warehouse's runs. If one was copied under a longer name, the original counts."""
    return {run_id: run for run in reversed(_matches(root, "run=*")) for run_id in ids_of(run)}


def find_run(root: Path, run_id: str) -> Path | None:
    """One of `runs_by_id`, usually found by its marker without reading any file."""
    markers = _matches(root, f"run=*/id-{glob.escape(run_id)}")
    return markers[0].parent if markers else runs_by_id(root).get(run_id)


def stored_results(root: Path, place: str = RESULTS) -> list[StoredResult]:
    found = (StoredResult.at(run, home) for run in _matches(root, "run=[!~]*") for home in _matches(run, place))
    return [result for result in found if result]


def before_append(root: Path) -> Iterator[tuple[StoredResult, Path, int]]:
    """Each result that rests on a run which has since grown, with that run and how many inputs it had then.

    A patch stays stored beside its repetition on more pairs, which is shown in its place. Such a one is left out.
    """
    earlier = {
        run_id: (run, inputs)
        for run in _matches(root, "run=*")
        for run_id, inputs in list(sizes_by_id(run).items())[:-1]
    }
    results = stored_results(root) if earlier else []
    repeated = [result.command for result in results if earlier.keys().isdisjoint(result.depends_on)]
    for result in results:
        for run_id in result.depends_on:
            if run_id in earlier and result.command not in repeated:
                yield result, *earlier[run_id]


def _only_row(home: Path, table: Table) -> Row | None:
    with suppress(OSError, ValueError, pa.ArrowException):
        (path,) = table_files(home, table)
        (row,) = pq.ParquetFile(path).read().to_pylist()
        return dict(row)
    return None


def _matches(folder: Path, pattern: str) -> list[Path]:
    # Path.glob fails if a folder goes while it is listed.
    return sorted(folder / name for name in glob.glob(pattern, root_dir=folder))  # noqa: PTH207
