"""How a stored table is declared. Its Arrow schema, view and documentation all derive from the declaration."""

from dataclasses import dataclass, replace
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
    """A column of a stored table.

    One that a later version of the table adds says so in `since`, and gives its value `before` that: SQL over the older
    row, in which `runs.NAME` is a column of the row's run.
    """

    name: str
    type: str
    description: str
    required: bool = False
    since: int = 1
    before: str = "NULL"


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
    shared: bool = False  # a result that may rest on other runs too, which its `depends_on` lists
    shown: str | None = None  # if its view leaves some stored rows out, a condition for QUALIFY
    needs: tuple[str, ...] = ()  # what a run must have for it to be exact, as queries/needs/declared.py names that
    command: str = ""  # the one that writes it, if a need's message tells the user to repeat it

    @property
    def version(self) -> int:
        """The version that new files get. The table's view also reads every earlier one."""
        return max(column.since for column in self.columns)

    @property
    def versions(self) -> list["Table"]:
        """This table as each of its versions had it, oldest first."""
        numbers = range(1, self.version + 1)
        return [replace(self, columns=tuple(c for c in self.columns if c.since <= n)) for n in numbers]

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
