"""How a stored table is declared. Its Arrow schema, view and documentation all derive from the declaration."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "JSON": pa.string(),
    "INTEGER[]": pa.list_(pa.int32()),
    "VARCHAR[]": pa.list_(pa.string()),
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str
    required: bool = False


RUN = Column("run", "VARCHAR", "The run's name.", True)
LAYER = Column("layer", "INTEGER", "The layer, from 1.", True)
HEAD = Column("head", "INTEGER", "The attention head within its layer, from 1.", True)
SEQ = Column("seq", "INTEGER", "The sequence's number in the corpus, from 0.", True)
IDX = Column("idx", "INTEGER", "The position in the word-level matrix, from 0, specials included.", True)


@dataclass(frozen=True)
class Table:
    """A relation stored as Parquet.

    `columns` are those in the files. `run`, and `layer` if the table is `layered`, are folder names.
    """

    name: str
    description: str
    columns: tuple[Column, ...]
    layered: bool = False
    result: bool = False  # written after the run is published, into the run's results/ folder
    shared: bool = False  # a result that may rest on other runs too, which its last column lists
    version: int = 1

    @property
    def partitions(self) -> tuple[Column, ...]:
        return (RUN, LAYER) if self.layered else (RUN,)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(pa.field(c.name, ARROW_TYPES[c.type], not c.required) for c in self.columns)

    def folder(self, layer: int | str | None = None) -> str:
        """Where the files lie, below their run or result."""
        return f"{self.name}/layer={layer}" if self.layered else self.name

    @property
    def glob(self) -> str:
        """Every file of this table, below the data folder."""
        return f"run=*/{'results/*/' if self.result else ''}{self.folder('*')}/v{self.version}-*.parquet"
