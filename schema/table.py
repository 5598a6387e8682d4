"""How a stored table is declared. Its Arrow schema, view and documentation all derive from the declaration."""

from dataclasses import dataclass
from datetime import UTC, datetime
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
    "DOUBLE[]": pa.list_(pa.float64()),
    "VARCHAR[]": pa.list_(pa.string()),
}


@dataclass(frozen=True)
class Column:
    """A column of a stored table. Users read its description in `describe` and in BI tools."""

    name: str
    type: str
    description: str
    required: bool = False  # whether it is never NULL


RUN = Column("run", "VARCHAR", "The run's name.", True)
LAYER = Column("layer", "INTEGER", "The layer, from 1.", True)
HEAD = Column("head", "INTEGER", "The attention head within its layer, from 1.", True)
SEQ = Column("seq", "INTEGER", "The sequence's number in the corpus, from 0.", True)
IDX = Column("idx", "INTEGER", "The position in the word-level matrix, from 0, specials included.", True)
DEPENDS_ON = Column("depends_on", "VARCHAR[]", "The `run_id` of each run that the result was computed from.")


@dataclass(frozen=True)
class Table:
    """A relation stored as Parquet.

    `columns` are those in the files. `run`, and `layer` if the table is `layered`, are folder names.
    """

    name: str
    description: str
    columns: tuple[Column, ...]
    version: int = 1  # part of each file's name. It rises when columns are added: see older_formats.py
    layered: bool = False  # whether it has a folder for each layer
    result: bool = False  # written after the run is published, into the run's results/ folder
    shown: str | None = None  # if its view leaves some stored rows out, a condition for QUALIFY
    needs: tuple[str, ...] = ()  # what a run must have for it to be exact, as queries/needs/declared.py names that
    command: str = ""  # the one that writes it, if a need's message tells the user to repeat it

    @property
    def shared(self) -> bool:
        """Whether this is a result that may depend on other runs than its own."""
        return DEPENDS_ON in self.columns

    @property
    def condition(self) -> str | None:
        """What a stored row must meet to be in the view, for WHERE: that the runs which it rests on are all there."""
        ids = "SELECT flatten(list(list_append(earlier_ids, run_id))) FROM runs"
        return f"list_has_all(({ids}), depends_on)" if self.shared else None

    @property
    def partitions(self) -> tuple[Column, ...]:
        return (RUN, LAYER) if self.layered else (RUN,)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(pa.field(c.name, ARROW_TYPES[c.type], not c.required) for c in self.columns)

    def folder(self, layer: int | str | None = None) -> str:
        """Where the files lie, below their run or result."""
        return f"{self.name}/layer={layer}" if self.layered else self.name

    def file(self, name: str, layer: int | str | None = None) -> str:
        """The path of one of this version's files, below its run or result."""
        return f"{self.folder(layer)}/v{self.version}-{name}.parquet"

    @property
    def glob(self) -> str:
        """Every file of this version, below the data folder."""
        return f"run=*/{'results/*/' if self.result else ''}{self.file('*', '*')}"


def now() -> str:
    """The time, as the `created` columns hold it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
