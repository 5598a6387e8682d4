"""What an analysis says when it is done."""

from collections.abc import Sequence
from dataclasses import dataclass

from attnwh.queries import formats
from attnwh.queries.session import Session
from attnwh.schema.table import Table
from attnwh.support import printable_lines


@dataclass(frozen=True)
class Summary:
    """The headline figures. The result itself is in `tables`."""

    run: str
    tables: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return printable_lines(f"{self.text.rstrip()}\nStored for run {self.run}: {', '.join(self.tables)}.")


def summary(
    session: Session, run: str, tables: Sequence[Table | str], title: str, query: str, **more: object
) -> Summary:
    """A title above the answer to a query, which gets the run's name as `$run`."""
    rows = session.stream(query, {"run": run, **more})
    names = tuple(table if isinstance(table, str) else table.name for table in tables)
    return Summary(run, names, f"{title}\n{''.join(formats.table(rows))}")
