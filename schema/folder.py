"""The data folder beside a catalog: its format version, its runs and its locks. See docs/storage.md."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema.table import Table
from attnwh.schema.tables import RUNS, TABLES
from attnwh.support import files
from attnwh.support.errors import AttnwhError, did_you_mean, first_line

FORMAT = 1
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
    settings: dict[str, Any]

    def files(self, table: Table, layer: int | None = None) -> list[Path]:
        """The files of one of the run's own tables, in `seq` order."""
        return sorted((self.path / table.folder(layer)).glob(f"v{table.version}-*.parquet"))

    def file(self, table: Table, shard: Path, layer: int | None = None) -> Path:
        """A table's file of the same shard as another file."""
        return self.path / table.folder(layer) / f"v{table.version}-{shard.name.partition('-')[2]}"


@dataclass(frozen=True)
class Folder:
    catalog: Path

    @classmethod
    def beside(cls, catalog: str | os.PathLike[str]) -> "Folder":
        path = Path(catalog).expanduser().resolve()
        if path.is_dir():
            raise AttnwhError(f"{path} is a folder. Give --db a file, such as {path / 'warehouse.duckdb'}.")
        return cls(path)

    @property
    def path(self) -> Path:
        return self.catalog.with_name(self.catalog.name + ".data")

    @property
    def staging(self) -> Path:
        return self.path / ".staging"

    @property
    def db_flag(self) -> str:
        """What a suggested command needs in order to find this warehouse."""
        default = Path(os.environ.get("ATTNWH_DB") or DEFAULT_CATALOG).resolve()
        return "" if self.catalog == default else f" --db {shlex.quote(str(self.catalog))}"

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
            files.write_json(self.path / "format.json", {"format": FORMAT})
        write_stubs(self.path)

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
        return sorted(p.name.removeprefix("run=") for p in self.path.glob("run=*") if p.name != STUB)

    def run_ids(self) -> set[str]:
        return {marker.name.removeprefix("id-") for marker in self.path.glob("run=*/id-*")}

    def run(self, name: str) -> Run:
        self.require()
        names = self.run_names()
        if name not in names:
            hint = did_you_mean(name, names) or " `attnwh ls` lists the runs."
            raise AttnwhError(f"There is no run {name!r} in {self.catalog}.{hint}")
        path = self.run_path(name)
        try:
            (file,) = (path / RUNS.folder()).glob("*.parquet")
            (row,) = pq.ParquetFile(file).read().to_pylist()
        except (ValueError, OSError, pa.ArrowException) as error:
            raise AttnwhError(
                f"Run {name!r} is damaged ({first_line(error)}). Restore it from a copy, or drop it."
            ) from None
        row |= {"name": name, "path": path, "settings": json.loads(row["settings"])}
        return Run(**{field: row[field] for field in Run.__dataclass_fields__})

    @contextmanager
    def output(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Where to write a file that the user asked for. It appears whole, and never inside the warehouse."""
        target = Path(path).expanduser()
        if target.exists() and not target.is_file() and not target.is_dir():  # a pipe or a device
            yield target
            return
        target = target.resolve()
        if target == self.catalog or target.is_relative_to(self.path):
            raise AttnwhError(f"{path} is part of the warehouse. Give -o another file.")
        if target.is_dir() or not target.parent.is_dir():
            raise AttnwhError(f"{path} cannot be written. Give -o a file in a folder that exists.")
        with files.replacing(target) as temporary:
            yield temporary

    def generation(self) -> frozenset[Path]:
        """A value that changes whenever a run or a result is published, replaced or dropped."""
        return frozenset([*self.path.glob("run=*/id-*"), *self.path.glob("run=*/results/*/id-*")])

    @contextmanager
    def lock(self, name: str, busy: str | None = None) -> Iterator[None]:
        """Hold a lock that ends with this process. Wait for it or, given a `busy` message, raise that."""
        path = self.path / ".locks" / name.lower()
        path.parent.mkdir(exist_ok=True)
        lock = filelock.FileLock(path)
        try:
            lock.acquire(blocking=busy is None)
        except filelock.Timeout:
            raise Busy(busy) from None
        try:
            yield
        finally:
            lock.release()


class Busy(AttnwhError):
    """Another process holds the lock."""


def write_stubs(root: Path) -> None:
    """Give every table a file without rows, because a glob that matches nothing is an error."""
    for table in TABLES:
        home = root / STUB / "results/none" if table.result else root / STUB
        path = home / table.folder(0) / f"v{table.version}-empty.parquet"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path) as temporary:
                pq.write_table(table.schema.empty_table(), temporary)
