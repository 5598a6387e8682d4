"""The summary that an analysis prints when it finishes."""

from collections.abc import Sequence
from dataclasses import dataclass

from attnwh.queries import formats
from attnwh.queries.session import Session
from attnwh.schema.table import Table
from attnwh.support import printable_lines


@dataclass(frozen=True)
class Summary:
    """An analysis's main results, as text. The full results are in the relations that `tables` names."""

    run: str
    tables: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return printable_lines(f"{self.text.rstrip()}\nStored for run {self.run}: {', '.join(self.tables)}.")


def summary(
    session: Session, run: str, tables: Sequence[Table | str], title: str, query: str, **more: object
) -> Summary:
    """Make a summary from a title and a query's result. The query gets the run's name as `$run`, and `more` by name."""
    rows = session.stream(query, {"run": run, **more})
    names = tuple(table if isinstance(table, str) else table.name for table in tables)
    return Summary(run, names, f"{title}\n{''.join(formats.table(rows))}")
