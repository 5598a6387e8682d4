"""The data folder beside a catalog: its format version, its runs and its locks. See docs/storage.md."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema import older_formats
from attnwh.schema.containment import is_id, refuse_links
from attnwh.schema.damage import Inspection, markers, refuse, run_names, survey
from attnwh.schema.dependencies import ids_of, sizes_by_id, span_files
from attnwh.schema.table import Table
from attnwh.schema.tables import RUNS
from attnwh.support import AttnwhError, files, first_line, unknown

FORMAT = 7  # rises with each release that adds a version of a table, whose rows an earlier one would overlook
DEFAULT_CATALOG = "warehouse.duckdb"
STUB = "run=~"  # sorts after every real run: a zero-row file that sorts first misleads DuckDB's planner
MAX_NAME = 100


def check_run_name(name: str) -> None:
    # A folder named run=null reads back as SQL's NULL.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", name) or len(name) > MAX_NAME or name.lower() == "null":
        raise AttnwhError(
            f"{name!r} cannot name a run. Give --run a letter followed by letters, digits, '_', '.' or '-' "
            f"(at most {MAX_NAME} characters, and not 'null')."
        )


class RunChanged(AttnwhError):
    """A run is no longer the one that a command began with."""

    def __init__(self, name: str, has_grown: bool) -> None:
        super().__init__(name, has_grown)  # so that a worker can send it back

    def __str__(self) -> str:
        name, has_grown = self.args
        if has_grown:
            return f"Run {name!r} was appended to meanwhile. Repeat the command."
        return f"Run {name!r} was replaced or dropped meanwhile. If `attnwh ls` still lists it, repeat the command."


def current_id(run: Path) -> str | None:
    """The id of the run in a folder, from its marker or, if that is lost, from its row. None if there is no run."""
    with suppress(OSError, StopIteration):
        return next(run.glob("id-*")).name.removeprefix("id-")
    return next(reversed(sizes_by_id(run)), None)


@dataclass(frozen=True)
class IngestRecord:
    """How one ingest was made: an item of `runs.ingests`. `runs.settings` and `runs.command` are derived from these."""

    # The keywords of `Warehouse.ingest` that repeat it, without defaults. A model or corpus in memory is left out.
    options: dict[str, Any]
    inputs: int  # how many inputs its corpus had
    corpus_hash: str
    dtype: str  # the type that the model computed in, which the option `auto` does not say
    annotator: str  # where its words came from: corpus, stanza or none
    names_segments: bool  # whether its pairs were given the spans `first` and `second`
    abstains: bool  # whether some of its questions have no answer
    conventions: dict[str, Any]  # what shapes the model's input or output, but is not in an option or a hash
    detected: dict[str, Any]  # the languages that were detected, as `lang` and `target_lang`
    folder: str | None = None  # its working folder, relative to the catalog's, if that is known

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Run:
    """A published run's row of `runs`, as far as code needs it, and where its files are."""

    name: str
    path: Path
    run_id: str
    model: str
    revision: str | None
    model_hash: str
    corpus: str
    corpus_hash: str
    kind: str
    level: str
    stored: str
    causal: bool
    layers: int
    heads: int
    sequences: int
    skipped: int
    annotator: str
    settings: dict[str, Any]
    created: str
    config_hash: str | None
    sources: str
    stack: str
    source_hash: str | None
    ingests: list[IngestRecord]  # the first ingest, and then each --append
    format: int
    buffer_hash: str | None
    code: str | None
    earlier_ids: list[str]
    earlier_inputs: list[int]
    span_files: list[Path] = field(compare=False)  # of its attached spans, when it was opened

    @property
    def inputs(self) -> int:
        """How many inputs it was given. Every seq is below this."""
        return self.sequences + self.skipped

    @property
    def is_before_release_3(self) -> bool:
        return self.format < older_formats.FIRST_EXACT_FORMAT

    @property
    def model_identity(self) -> dict[str, str | None]:
        """The hashes that identify the run's model. One that its release did not record is None."""
        return {name: getattr(self, name) for name in ("model_hash", "config_hash", "buffer_hash", "code")}

    def has_model_of(self, other: "Run") -> bool:
        """Whether two runs are of the same model, as far as both recorded it."""
        return older_formats.could_be_same_model(self.model_identity, other.model_identity)

    def has_corpus_of(self, other: "Run") -> bool:
        """Whether two runs read the same corpus, whichever of its sequences they chose."""
        if self.source_hash and other.source_hash:
            return self.source_hash == other.source_hash
        return older_formats.corpus_names_match(self.corpus, other.corpus)

    def check_unchanged(self, *, may_have_grown: bool = False) -> None:
        """Raise an error if the run has been dropped or replaced since it was opened or, unless it may, has grown."""
        if current_id(self.path) != self.run_id:
            has_grown = self.run_id in ids_of(self.path)
            if not (has_grown and may_have_grown):
                raise RunChanged(self.name, has_grown)

    def files(self, table: Table) -> list[Path]:
        """The files of one of the run's own tables, of whatever version, in `seq` order."""
        paths = list((self.path / table.folder()).glob("v*-*.parquet"))
        self.check_unchanged(may_have_grown=True)
        return sorted(paths, key=lambda path: path.name.rpartition("-")[2])

    def file(self, table: Table, shard: Path, layer: int | None = None) -> Path:
        """The file that holds a table's rows for one shard. `shard` is that shard's file in any table."""
        layer = None if layer is None else int(layer)  # it is a stored value, and becomes part of a path
        paths = [
            self.path / version.file(shard.stem.partition("-")[2], layer)
            for version in older_formats.versions_of(table)
        ]
        return next(filter(Path.exists, paths), paths[-1])

    def read(self, table: Table, *columns: str) -> Iterator[pa.Table]:
        """Columns that every version of a table has, a shard at a time."""
        return (pq.ParquetFile(path).read(columns) for path in self.files(table))


@dataclass(frozen=True)
class Folder:
    catalog: Path

    @classmethod
    def beside(cls, catalog: str | os.PathLike[str] | None) -> "Folder":
        if (path := _located(catalog)).is_dir():
            raise AttnwhError(f"{path} is a folder. Give --db a file, such as {path / 'warehouse.duckdb'}.")
        folder = cls(path)
        refuse_links(folder.path)
        return folder

    @property
    def path(self) -> Path:
        return self.catalog.with_name(self.catalog.name + ".data")

    @property
    def staging(self) -> Path:
        return self.path / ".staging"

    @property
    def db_flag(self) -> str:
        """What a suggested command needs in order to find this warehouse."""
        return "" if self.catalog == _located(None) else f" --db {shlex.quote(str(self.catalog))}"

    def exists(self) -> bool:
        """Whether there is a data folder. One that this version cannot read correctly is an error."""
        marker = self.path / "format.json"
        if not marker.exists() and not any(self.path.glob("run=*")):
            return False
        self._check_path()
        if (found := self.recorded_format()) is None:
            raise AttnwhError(f"{marker} is missing or names no format. Run `attnwh repair`.")
        if found > FORMAT:
            raise AttnwhError(
                f"{self.path} has storage format {found}, and this attnwh reads up to format {FORMAT}. Upgrade attnwh."
            )
        older_formats.refuse_unreleased_format(self.path, found)
        return True

    def recorded_format(self) -> int | None:
        with suppress(FileNotFoundError, AttnwhError, KeyError, TypeError, ValueError):
            return int(files.read_json(self.path / "format.json")["format"])
        return None

    def require(self) -> None:
        if not self.exists():
            found = "has no data folder beside it" if self.catalog.exists() else "does not exist"
            raise AttnwhError(
                f"{self.catalog} {found}. Start a warehouse with `attnwh ingest`, or name yours with --db."
            )

    def create(self) -> None:
        if not self.exists():
            self._check_path()
            self.path.mkdir(parents=True, exist_ok=True)
            self.record_format(FORMAT)
        write_stubs(self.path)

    def record_format(self, number: int) -> None:
        if self.recorded_format() != number:
            files.write_json(self.path / "format.json", {"format": number})

    def absent_versions(self) -> list[Table]:
        """The versions of tables that have no file here, as in an older warehouse that cannot be written to."""
        return [version for version in older_formats.ALL_VERSIONS if not any(self.path.glob(version.glob))]

    def stubs(self) -> Iterator[tuple[Path, int | None]]:
        """The files that should have no rows, each with its rows if it can be read."""
        for path in sorted((self.path / STUB).rglob("v*-*.parquet")):
            rows = None
            with suppress(OSError, pa.ArrowException):
                rows = pq.read_metadata(path).num_rows
            yield path, rows

    def _check_path(self) -> None:
        for part in self.path.parts[1:]:
            if "=" in part or "\\" in part:
                raise AttnwhError(
                    f"A warehouse cannot lie under {part!r}: DuckDB takes 'key=value' in a path for a column, "
                    "and a backslash for a separator. Rename it, or choose another --db."
                )

    def run_path(self, name: str) -> Path:
        return self.path / f"run={name}"

    def run_names(self) -> list[str]:
        return run_names(self.path)

    def damage(self) -> list[Inspection]:
        return [found for name in self.run_names() for found in survey(self.run_path(name))]

    def run(self, name: str) -> Run:
        self.require()
        names = self.run_names()
        if name not in names:
            raise unknown("run", name, names, "ls", self.catalog)
        path = self.run_path(name)
        refuse(path)
        try:
            (file,) = (path / RUNS.folder()).glob("v*-*.parquet")
            stored = pq.ParquetFile(file).read()
            # Its values go into paths and SQL, so each must be of its declared type.
            declared = pa.schema(column for column in RUNS.schema if column.name in stored.column_names)
            (row,) = stored.select(declared.names).cast(declared).to_pylist()
            if not all(map(is_id, [row.get("run_id"), *(row.get("earlier_ids") or [])])):
                raise ValueError("its run_id is not one that attnwh gives")
            for key in row.keys() & {"settings", "ingests"}:
                row[key] = json.loads(row[key])
            row = older_formats.upgrade_run(row)
            row["ingests"] = [IngestRecord(**ingest) for ingest in row["ingests"]]
        except (ValueError, TypeError, KeyError, OSError, pa.ArrowException) as error:
            raise AttnwhError(
                f"Run {name!r} is damaged ({first_line(error)}). Restore it from a copy, or drop it."
            ) from None
        row |= {"name": name, "path": path, "span_files": span_files(path)}
        return Run(**{key: row[key] for key in Run.__dataclass_fields__})

    def destination(self, path: str | os.PathLike[str]) -> Path:
        """The absolute path of something that a user asked to have written, which may not be in any warehouse."""
        target = Path(path).expanduser().resolve()
        if target == self.catalog or target.is_relative_to(self.path) or Path(f"{target}.data").is_dir():
            raise AttnwhError(f"{path} is part of the warehouse, or of another. Give -o another place.")
        if not target.parent.is_dir():
            raise AttnwhError(f"{target.parent} does not exist. Give -o a place in a folder that exists.")
        return target

    @contextmanager
    def output(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Where to write a file that a user asked for, so that it appears whole or not at all."""
        given = Path(path).expanduser()
        if given.is_dir():
            raise AttnwhError(f"{path} is a folder. Give -o a file.")
        is_device = given.exists() and not given.is_file()  # or a pipe
        with nullcontext(given) if is_device else files.replacing(self.destination(path)) as place:
            yield place

    def generation(self) -> frozenset[Path]:
        """A value that changes whenever a run or a result is published, replaced or dropped."""
        return markers(self.path)

    def lock(self, name: str, busy: str | None = None) -> AbstractContextManager[None]:
        refuse_links(self.path)  # whatever writes here takes a lock first
        (self.path / ".locks").mkdir(exist_ok=True)
        return files.lock(self.path / ".locks" / name.lower(), busy)

    def is_locked(self, name: str) -> bool:
        try:
            with suppress(OSError), self.lock(name, "busy"):  # in a read-only copy, nobody writes
                pass
        except files.Busy:
            return True
        return False


def _located(catalog: str | os.PathLike[str] | None) -> Path:
    return Path(catalog or os.environ.get("ATTNWH_DB") or DEFAULT_CATALOG).expanduser().resolve()


def write_stubs(root: Path) -> int:
    """Give every version of every table a file without rows, because a glob that matches nothing is an error.

    Returns how many had none.
    """
    paths = {
        root / STUB / ("results/none" if v.result else "") / v.file("empty", 0): v for v in older_formats.ALL_VERSIONS
    }
    missing = {path: version for path, version in paths.items() if not path.exists()}
    for path, version in missing.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as temporary:
            pq.write_table(version.schema.empty_table(), temporary)
    return len(missing)
