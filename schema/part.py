"""Writing Parquet into a staged folder, one part at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import peekable
from numpy.typing import ArrayLike

from attnwh.schema import pages
from attnwh.schema.containment import read_manifest
from attnwh.schema.table import Table
from attnwh.support import files

T = TypeVar("T")
OF_INGEST = "ingest"  # the result that holds what came with the corpus
PARTS = "parts.json"  # the names of a published folder's manifests, so that a lost one is missed
FILTERED = ("head", "seq")  # the sort keys: statistics on anything else cost time and skip nothing


@dataclass
class Part:
    """Files that are done together, such as a shard's. They count once its `with` block has written their manifest.

    File names follow from the stage's id and the part's name, and each file appears by a rename,
    so writing a part twice leaves one copy of it.
    """

    folder: Path
    scratch: Path
    id: str
    name: str
    needs: list[str]  # for a result, the id of each run that it rests on; for a run, empty
    written: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest" / f"{self.name}.json"

    @property
    def done(self) -> bool:
        """Whether an earlier attempt wrote this part. One that has since lost a file is to be written again."""
        if not self.manifest.exists():
            return False
        sizes = {self.folder / name: entry.get("bytes") for name, entry in read_manifest(self.manifest).items()}
        return all(path.exists() and size in (None, path.stat().st_size) for path, size in sizes.items())

    def write_rows(self, table: Table, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write a table from its rows. A missing field is NULL, and so is NaN."""
        rows, fields = list(rows), (f for f in table.schema if f.name != "depends_on")
        columns = {f.name: pa.array([row.get(f.name) for row in rows], f.type, from_pandas=True) for f in fields}
        self.write(table, [pa.table(columns)])

    def write_columns(self, table: Table, at_layer: int | None = None, /, **columns: ArrayLike) -> None:
        """Write a table from arrays of one length, or single values that are repeated. NaN is NULL."""
        arrays = (pa.array(a.ravel(), from_pandas=True) for a in np.broadcast_arrays(*columns.values()))
        self.write(table, [pa.table(dict(zip(columns, arrays, strict=True)))], at_layer)

    def write(self, table: Table, chunks: Iterable[pa.Table], layer: int | None = None) -> None:
        """Write one file. Each chunk starts a row group; a file with no rows is left out."""

        def fill(path: Path, filled: Iterator[pa.Table]) -> int:
            rows = 0
            with pq.ParquetWriter(path, table.schema, **_encoding(table)) as writer:
                for chunk in filled:
                    writer.write_table(self._fitted(table, chunk), pages.ROW_GROUP)
                    rows += chunk.num_rows
            return rows

        self._write(table, layer, (chunk for chunk in chunks if chunk.num_rows), fill)

    def write_pages(self, table: Table, groups: Iterable[Sequence[pages.Page]], layer: int) -> None:
        """The same, from row groups that are encoded already."""

        def fill(path: Path, filled: Iterator[Sequence[pages.Page]]) -> int:
            with path.open("wb") as file:
                return pages.write(file, table, filled)

        self._write(table, layer, groups, fill)

    def _write(
        self, table: Table, layer: int | None, pieces: Iterable[T], fill: Callable[[Path, Iterator[T]], int]
    ) -> None:
        home = f"results/{OF_INGEST}/" if table.result and not self.needs else ""
        *older, name = (home + version.file(f"{self.id}-{self.name}", layer) for version in table.versions)
        for stale in older:  # from an attempt that was cut off before attnwh was upgraded
            (self.folder / stale).unlink(missing_ok=True)
        if not (pieces := peekable(pieces)):
            return
        for parent in reversed(Path(name).parents[:-1]):  # never the stage itself, which may be gone
            (self.folder / parent).mkdir(exist_ok=True)
        with files.replacing(self.folder / name, self.scratch) as temporary:
            rows = fill(temporary, pieces)
            self.written[name] = {"rows": rows, "bytes": temporary.stat().st_size, "sha256": files.checksum(temporary)}

    def _fitted(self, table: Table, chunk: pa.Table) -> pa.Table:
        if table.shared:
            needs = pa.repeat(pa.scalar(self.needs, pa.list_(pa.string())), chunk.num_rows)
            chunk = chunk.append_column("depends_on", needs)
        return chunk.select(table.schema.names).cast(table.schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is None:
            files.write_json(self.manifest, dict(sorted(self.written.items())), self.scratch)


def _encoding(table: Table) -> dict[str, Any]:
    """Parquet's options for a table. The large ones are all numbers, which gain nothing from a dictionary."""
    options: dict[str, Any] = {"compression": "zstd", "compression_level": 1}
    if table.layered:
        options |= {
            "use_dictionary": False,
            "use_byte_stream_split": [c.name for c in table.columns if c.type == "FLOAT"],
            "write_statistics": list(FILTERED),
            "write_batch_size": 1 << 14,
            "max_rows_per_page": pages.ROW_GROUP,
        }
    return options
