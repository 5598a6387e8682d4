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
from attnwh.support.media import Modality

FORMAT = 7  # rises in each release that adds a version of a table, because earlier releases would miss its rows
DEFAULT_CATALOG = "warehouse.duckdb"
# The folder of the stubs, which are files without rows. It sorts after every real run, because DuckDB plans a query
# badly if the first file is empty.
STUB = "run=~"
MAX_NAME_LENGTH = 100


def check_run_name(name: str, flag: str = "--run") -> None:
    # A folder named run=null reads back as SQL's NULL.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", name) or len(name) > MAX_NAME_LENGTH or name.lower() == "null":
        raise AttnwhError(
            f"{name!r} cannot name a run. Give {flag} a letter followed by letters, digits, '_', '.' or '-' "
            f"(at most {MAX_NAME_LENGTH} characters, and not 'null')."
        )


class RunChanged(AttnwhError):
    """A run was appended to, replaced or dropped while a command was using it."""

    def __init__(self, name: str, has_grown: bool) -> None:
        super().__init__(name, has_grown)  # these arguments let it be pickled, and so sent back by a worker

    def __str__(self) -> str:
        name, has_grown = self.args
        if has_grown:
            return f"Run {name!r} was appended to meanwhile. Repeat the command."
        return (
            f"Run {name!r} was replaced or dropped meanwhile, or renamed. "
            "If `attnwh ls` still lists it, repeat the command."
        )


def current_id(run: Path) -> str | None:
    """Return a run's id from its `id-` file or, if that is lost, from its row. None if the folder has no run."""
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
    """A published run: its folder, and the columns of its row in `runs` that code needs."""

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
    series: str | None
    step: int | None
    modality: Modality
    span_files: list[Path] = field(compare=False)  # the files of its attached spans when it was opened

    @property
    def ids(self) -> list[str]:
        """Every id that the run has had, oldest first. Each --append gives it a new one."""
        return [*self.earlier_ids, self.run_id]

    @property
    def inputs(self) -> int:
        """How many inputs the run was given, skipped ones included. Every seq is below this."""
        return self.sequences + self.skipped

    @property
    def generations(self) -> int:
        """How many consecutive sequences each input of the corpus became, which --generations chooses."""
        return int(self.settings.get("generations") or 1)

    @property
    def has_focus(self) -> bool:
        return not self.settings.get("no_focus")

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
        """Raise RunChanged if the run was dropped, replaced or appended to since it was opened.

        With `may_have_grown`, an append is allowed.
        """
        if current_id(self.path) != self.run_id:
            has_grown = self.run_id in ids_of(self.path)
            if not (has_grown and may_have_grown):
                raise RunChanged(self.name, has_grown)

    def files(self, table: Table) -> list[Path]:
        """Return the run's files of a table that an ingest writes, of any version, in `seq` order."""
        paths = list((self.path / table.folder()).glob("v*-*.parquet"))
        self.check_unchanged(may_have_grown=True)
        return sorted(paths, key=lambda path: path.name.rpartition("-")[2])

    def file(self, table: Table, shard: Path, layer: int | None = None) -> Path:
        """Return the file that holds a table's rows for one shard. `shard` is that shard's file of any table."""
        layer = None if layer is None else int(layer)  # it comes from a stored file, and goes into a path
        paths = [
            self.path / version.file(shard.stem.partition("-")[2], layer)
            for version in older_formats.versions_of(table)
        ]
        return next(filter(Path.exists, paths), paths[-1])

    def read(self, table: Table, *columns: str) -> Iterator[pa.Table]:
        """Read some columns of a table, a shard at a time. Every version of the table must have them."""
        return (pq.ParquetFile(path).read(columns) for path in self.files(table))


@dataclass(frozen=True)
class Folder:
    """A warehouse's data folder, which lies beside its catalog and need not exist yet."""

    catalog: Path

    @classmethod
    def beside(cls, catalog: str | os.PathLike[str] | None, flag: str = "--db") -> "Folder":
        path = _catalog_path(catalog)
        if path.is_dir():
            raise AttnwhError(f"{path} is a folder. Give {flag} a file, such as {path / 'warehouse.duckdb'}.")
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
        """The --db option to add to a command that a message suggests. Empty for the default warehouse."""
        return "" if self.catalog == _catalog_path(None) else f" --db {shlex.quote(str(self.catalog))}"

    def exists(self) -> bool:
        """Whether there is a data folder. Raises an error if there is one that this version cannot read correctly."""
        marker = self.path / "format.json"
        if not marker.exists() and not any(self.path.glob("run=*")):
            return False
        self._check_path()
        found = self.recorded_format()
        if found is None:
            raise AttnwhError(f"{marker} is missing or cannot be read. Run `attnwh repair`.")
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
        """Return the table versions without any file here. A read-only warehouse of an older release has some."""
        return [version for version in older_formats.ALL_VERSIONS if not any(self.path.glob(version.glob))]

    def stubs(self) -> Iterator[tuple[Path, int | None]]:
        """Yield each stub with its number of rows, which should be 0, or with None if it cannot be read."""
        for path in sorted((self.path / STUB).rglob("v*-*.parquet")):
            rows = None
            with suppress(OSError, pa.ArrowException):
                rows = pq.read_metadata(path).num_rows
            yield path, rows

    def _check_path(self) -> None:
        for part in self.path.parts[1:]:
            if "=" in part or "\\" in part:
                raise AttnwhError(
                    f"A warehouse cannot lie under a folder named {part!r}: DuckDB takes 'key=value' in a "
                    "path for a column, and a backslash for a separator. Rename it, or choose another --db."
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
            # The row's values go into paths and SQL, so each must be of its declared type.
            declared = pa.schema(column for column in RUNS.schema if column.name in stored.column_names)
            (row,) = stored.select(declared.names).cast(declared).to_pylist()
            if not all(map(is_id, [row.get("run_id"), *(row.get("earlier_ids") or [])])):
                raise ValueError("its run_id is not a valid id")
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

    def destination(self, path: str | os.PathLike[str], flag: str = "-o") -> Path:
        """Return the absolute path of a user's output, after checking that it is not inside a warehouse."""
        target = Path(path).expanduser().resolve()
        if target == self.catalog or target.is_relative_to(self.path) or Path(f"{target}.data").is_dir():
            raise AttnwhError(f"{path} is part of this warehouse or another one. Give {flag} another path.")
        if not target.parent.is_dir():
            raise AttnwhError(f"{target.parent} does not exist. Give {flag} a path in a folder that exists.")
        return target

    @contextmanager
    def output(self, path: str | os.PathLike[str], flag: str = "-o") -> Iterator[Path]:
        """Yield the path to write a user's output file to. The file appears whole or not at all."""
        given = Path(path).expanduser()
        if given.is_dir():
            raise AttnwhError(f"{path} is a folder. Give {flag} a file.")
        is_device = given.exists() and not given.is_file()  # or a pipe
        with nullcontext(given) if is_device else files.replacing(self.destination(path, flag)) as place:
            yield place

    def generation(self) -> frozenset[Path]:
        """Return a value that changes whenever a run or a result is published, replaced or dropped."""
        return markers(self.path)

    def lock(self, name: str, busy: str | None = None) -> AbstractContextManager[None]:
        """Hold a named lock. If another process has it, wait or, given a `busy` message, raise Busy with that."""
        refuse_links(self.path)  # every writer takes a lock first, so this check covers them all
        (self.path / ".locks").mkdir(exist_ok=True)
        return files.lock(self.path / ".locks" / name.lower(), busy)

    def is_locked(self, name: str) -> bool:
        try:
            with suppress(OSError), self.lock(name, "busy"):  # a read-only folder has no locks, and no writers either
                pass
        except files.Busy:
            return True
        return False


def _catalog_path(catalog: str | os.PathLike[str] | None) -> Path:
    return Path(catalog or os.environ.get("ATTNWH_DB") or DEFAULT_CATALOG).expanduser().resolve()


def write_stubs(root: Path) -> int:
    """Give every version of every table a file without rows, because a glob that matches nothing is an error.

    Returns how many such stubs were missing.
    """
    written = 0
    for version in older_formats.ALL_VERSIONS:
        home = root / STUB / "results" / "none" if version.result else root / STUB
        path = home / version.file("empty", 0)
        if path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as temporary:
            pq.write_table(version.schema.empty_table(), temporary)
        written += 1
    return written
