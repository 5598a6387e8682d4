"""Writing a run's row and its results again, with new names or ids for the runs that they mention.

Each file keeps the version of its table, so this serves every format. A new file gets a name that was never used.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.ingest import recipe
from attnwh.ingest.moving.contents import Contents
from attnwh.schema import Folder, Run
from attnwh.schema.dependencies import OTHER_RUNS, SPAN_RECORD, StoredResult
from attnwh.schema.parquet.part import manifest_entry
from attnwh.schema.result_store import names
from attnwh.schema.tables import RUNS, STORED_TABLES
from attnwh.support import Row, files

Edits = Mapping[str, Callable[[Any], Any]]  # by column, what becomes of a value that is not NULL
WITH_TEST_RUN = [table.name for table in STORED_TABLES if "test_run" in table.schema.names]


@dataclass(frozen=True)
class NewIdentity:
    """The name and ids that a run is to have after it is copied or renamed."""

    run: Run
    name: str
    ids: dict[str, str]  # what becomes of its id, and of each that it had before an append

    @classmethod
    def of(cls, run: Run, name: str, *, new_ids: bool = False) -> Self:
        return cls(run, name, {old: files.unique_id() if new_ids else old for old in run.ids})


@dataclass(frozen=True)
class ResultChange:
    """What changes in one result when runs get new identities."""

    result: StoredResult
    names: dict[str, str]  # the new name of each run that it mentions
    ids: dict[str, str]

    @classmethod
    def of(cls, result: StoredResult, identities: Sequence[NewIdentity]) -> Self:
        # A run is known by its id. Another one may have had the same name.
        own = [each for each in identities if each.ids.keys() & result.depends_on]
        mentioned = [result.settings.get(option) for option in OTHER_RUNS]
        if any((result.home / table).exists() for table in WITH_TEST_RUN):  # by default, that is its own run
            mentioned.append(result.run_name)
        new_names = {each.run.name: each.name for each in own if each.run.name in mentioned}
        new_ids = {old: new for each in own for old, new in each.ids.items()}
        return cls(result, _changed(new_names), _changed(new_ids))

    def __bool__(self) -> bool:
        return bool(self.names or self.ids)

    @property
    def place(self) -> Path:
        """The result's new folder, relative to its run's."""
        name = names.after_renaming(self.result, self.names)
        return self.result.home.relative_to(self.result.run).with_name(name)

    def write(self, contents: Contents, target: Path) -> None:
        """Write the changed result into a new folder."""
        result_id, edits = files.unique_id(), self._edits()
        manifests = {
            manifest: dict(_rewrite(contents, name, target, result_id, edits) for name in entries)
            for manifest, entries in contents.manifests.items()
        }
        metadata = {name: data for name, data in contents.metadata.items() if not name.startswith(("id-", "needs-"))}
        metadata |= {f"id-{result_id}": b""} | {f"needs-{self._id(old)}": b"" for old in self.result.depends_on}
        if SPAN_RECORD in metadata:
            spans = {self._id(old): entry for old, entry in self.result.span_record.items()}
            metadata[SPAN_RECORD] = json.dumps(spans).encode()
        Contents(target, manifests, metadata).write_metadata(target)

    def _id(self, old: str) -> str:
        return self.ids.get(old, old)

    def _edits(self) -> Edits:
        other_runs = {option: self.result.settings.get(option) for option in OTHER_RUNS}
        renamed = {option: self.names[old] for option, old in other_runs.items() if old in self.names}
        probes = {names.transferred_probe(old): names.transferred_probe(new) for old, new in self.names.items()}
        name = self.place.name
        return {
            **dict.fromkeys(OTHER_RUNS, lambda run: self.names.get(run, run)),
            "probe": lambda probe: probes.get(probe, probe),
            "depends_on": lambda ids: sorted(map(self._id, ids)),
            "analysis": lambda _: name,
            "settings": lambda settings: json.dumps(json.loads(settings) | renamed),
        }


def _changed(new_by_old: dict[str, str]) -> dict[str, str]:
    return {old: new for old, new in new_by_old.items() if old != new}


def write_row(
    identity: NewIdentity,
    contents: Contents,
    target: Path,
    source: Folder,
    destination: Folder,
    *,
    in_series: bool = True,
) -> Contents:
    """Write a run's row of `runs` below `target`, for its place in `destination`. Return the run's new contents."""
    run = identity.run
    series, step = (run.series, run.step) if in_series else (None, None)
    edits: dict[str, Callable[[Any], Any]] = {
        "run_id": identity.ids.__getitem__,
        "earlier_ids": lambda ids: [identity.ids[old] for old in ids],
        "series": lambda _: series,
        "step": lambda _: step,
        "ingests": lambda ingests: _with_folders_from(destination, source, ingests),
    }
    if (identity.name, series) != (run.name, run.series):
        edits["command"] = lambda _: recipe.command_column(
            identity.name, run.ingests, source.catalog.parent, series, step
        )
    manifest, name = row_file(contents)
    new_name, entry = _rewrite(contents, name, target, files.unique_id(), edits)
    entries = {other: its for other, its in contents.manifests[manifest].items() if other != name} | {new_name: entry}
    metadata = {other: data for other, data in contents.metadata.items() if not other.startswith("id-")}
    metadata[f"id-{identity.ids[run.run_id]}"] = b""
    return replace(contents, manifests=contents.manifests | {manifest: entries}, metadata=metadata)


def row_file(contents: Contents) -> tuple[str, str]:
    """Return the manifest that lists a run's row of `runs`, and that row's file."""
    listed = ((manifest, name) for manifest, entries in contents.manifests.items() for name in entries)
    return next((manifest, name) for manifest, name in listed if name.startswith(f"{RUNS.name}/"))


def _with_folders_from(destination: Folder, source: Folder, stored: str) -> str:
    """Return `runs.ingests` with each working folder relative to another catalog, so that --like finds the corpus."""
    ingests = json.loads(stored)
    for ingest in ingests:
        if "folder" in ingest:
            ingest["folder"] = os.path.relpath(source.catalog.parent / ingest["folder"], destination.catalog.parent)
    return json.dumps(ingests)


def _rewrite(contents: Contents, name: str, target: Path, new_id: str, edits: Edits) -> tuple[str, Row]:
    """Write one data file again below `target`. Return its new name and its entry for the manifest."""
    contents.check(name)
    version, _, part = Path(name).name.split("-", 2)
    new_name = Path(name).with_name(f"{version}-{new_id}-{part}").as_posix()
    (target / new_name).parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetFile(contents.home / name) as old, files.replacing(target / new_name) as temporary:
        with pq.ParquetWriter(temporary, old.schema_arrow, compression="zstd", compression_level=1) as writer:
            for group in range(old.num_row_groups):
                writer.write_table(_edited(old.read_row_group(group), edits))
        entry = manifest_entry(temporary, old.metadata.num_rows)
    return new_name, entry


def _edited(table: pa.Table, edits: Edits) -> pa.Table:
    for at, field in enumerate(table.schema):
        if field.name in edits:
            values = [None if value is None else edits[field.name](value) for value in table[at].to_pylist()]
            table = table.set_column(at, field, pa.array(values, field.type))
    return table
