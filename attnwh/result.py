"""What `Warehouse.sql` returns: the rows of a query."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from attnwh.queries import formats
from attnwh.queries.session import Stream

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

SHOWN = 20  # how many rows `repr` shows


@dataclass(frozen=True, repr=False)
class Result:
    """A query's rows, in memory."""

    _table: pa.Table
    _types: list[str]

    def arrow(self) -> pa.Table:
        """Return the rows as an Arrow table. Sums of integers are 64-bit integers if they fit, and not decimals."""
        columns = [
            _as_int64_if_possible(column) if kind == "HUGEINT" else column
            for column, kind in zip(self._table.columns, self._types, strict=True)
        ]
        return pa.table(columns, names=formats.unique_names(self._table.column_names))

    def pl(self) -> "pl.DataFrame":
        """Return the rows as a Polars data frame."""
        import polars as pl

        return pl.DataFrame(self.arrow())

    def df(self) -> "pd.DataFrame":
        """Return the rows as a pandas data frame."""
        frame: pd.DataFrame = self.arrow().to_pandas()
        return frame

    def rows(self) -> list[dict[str, Any]]:
        """Return one dictionary for each row."""
        return list(self.arrow().to_pylist())

    def _repr_html_(self) -> str | None:
        return self.pl()._repr_html_()

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __str__(self) -> str:
        return self._text(self._table)

    def __repr__(self) -> str:
        rest = f"\n... and {len(self) - SHOWN:,} more rows" if len(self) > SHOWN else ""
        return self._text(self._table.slice(0, SHOWN)) + rest

    def _text(self, rows: pa.Table) -> str:
        return "".join(formats.table(Stream(rows.schema, self._types, iter(rows.to_batches())))).rstrip()


def _as_int64_if_possible(column: pa.ChunkedArray) -> pa.ChunkedArray:
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return column
