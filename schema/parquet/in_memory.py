"""A writer that keeps its tables in memory, for rows that are used once and never stored."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.schema.parquet import pages
from attnwh.schema.parquet.part import TableWriter
from attnwh.schema.table import LAYER, Table


class MemoryWriter(TableWriter):
    def __init__(self) -> None:
        self._chunks: dict[str, list[pa.Table]] = defaultdict(list)

    def write(self, table: Table, chunks: Iterable[pa.Table], layer: int | None = None) -> None:
        self._chunks[table.name].extend([_with_layer(table, chunk, layer) for chunk in chunks if chunk.num_rows])

    def write_pages(self, table: Table, groups: Iterable[Sequence[pages.Page]], layer: int) -> None:
        groups, file = list(groups), io.BytesIO()
        if groups:
            pages.write(file, table, groups)
            self.write(table, [pq.ParquetFile(file).read()], layer)

    def read(self, table: Table) -> pa.Table:
        """Return all that was written to a table, with the column `layer` if it has a folder for each."""
        return pa.concat_tables([_with_layer(table, table.schema.empty_table(), 0), *self._chunks[table.name]])


def _with_layer(table: Table, chunk: pa.Table, layer: int | None) -> pa.Table:
    rows = chunk.select(table.schema.names).cast(table.schema)
    return rows.append_column(LAYER.name, pa.repeat(pa.scalar(layer, pa.int32()), len(rows))) if table.layered else rows
