"""Runs the queries of the explorer's SQL console. They can only read, only from the warehouse, and within limits."""

import io
from collections.abc import Iterator
from typing import Literal

import duckdb
import pyarrow as pa

from attnwh.analysis.figures import own_query
from attnwh.analysis.figures.settings import PlotSettings
from attnwh.explorer import pages
from attnwh.queries import answers, formats
from attnwh.queries.safety import confinement
from attnwh.queries.session import Session, Stream, explained
from attnwh.schema import Folder
from attnwh.support import AttnwhError

Shape = Literal["table", "chart", "csv", "spreadsheet", "json", "parquet"]
SECONDS = 60  # a query is interrupted after this long
SHOWN_ROWS, SHOWN_BYTES = 1_000, 20_000_000  # the limits of a result on the page
SAVED_ROWS, SAVED_BYTES = 1_000_000, 500_000_000  # the limits of a download
MEMORY = "4GB"  # DuckDB spills to disk beyond this, which leaves memory for an ingest that runs at the same time
ELSEWHERE = "`attnwh sql` has no such limit."


class Console:
    """Runs one query. Each query gets a new session, so that it sees the user's latest views and leaves no state."""

    def __init__(self, folder: Folder) -> None:
        self._session = session = Session(folder)
        session.confine(MEMORY)
        session.check()

    def answer(self, query: str, shape: Shape) -> bytes:
        try:
            self._require_select(query)
            if shape == "chart":
                return pages.as_json(own_query.figure(self._session, PlotSettings(sql=query)).panel())
            return self._table(query) if shape == "table" else self._file(query, shape)
        except AttnwhError as error:
            if confinement.is_refusal(error):
                raise AttnwhError(f"The console cannot read files outside the warehouse. {ELSEWHERE}") from None
            raise

    def interrupt(self) -> None:
        self._session.connection.interrupt()

    def close(self) -> None:
        self._session.close()

    def _require_select(self, query: str) -> None:
        with explained(self._session):
            statements = self._session.connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            hint = "To use PIVOT, list its values with IN." if "pivot" in query.lower() else "Try `FROM runs`."
            raise AttnwhError(f"The console is read-only, and takes exactly one SELECT. {hint} {ELSEWHERE}")
        with explained(self._session):
            writer = confinement.writing_function(self._session.connection, statements[0].query)
        if writer:
            raise AttnwhError(f"The console is read-only, and {writer}() can write. {ELSEWHERE}")

    def _table(self, query: str) -> bytes:
        stream, notes = answers.stream_with_notes(self._session, query)
        rows = _first_rows(stream, SHOWN_ROWS + 1)
        if rows.nbytes > SHOWN_BYTES:
            raise AttnwhError(
                "The result is too large to show on the page. Download it, or select fewer columns or rows."
            )
        if len(rows) > SHOWN_ROWS:
            notes.append(f"Only the first {SHOWN_ROWS:,} rows are shown. A download can have up to {SAVED_ROWS:,}.")
        shown = Stream(stream.schema, stream.types, iter(rows.slice(0, SHOWN_ROWS).to_batches()))
        columns = [
            {"name": name, "numeric": formats.NUMBER.fullmatch(sql_type) is not None}
            for name, sql_type in zip(stream.schema.names, stream.types, strict=True)
        ]
        cells = [row for batch in formats.display_rows(shown) for row in batch]
        return pages.as_json({"columns": columns, "rows": cells, "notes": notes, "whole": len(rows) <= SHOWN_ROWS})

    def _file(self, query: str, shape: Shape) -> bytes:
        stream, out = self._session.stream(query), io.BytesIO()
        limited = Stream(stream.schema, stream.types, _within_download_limits(stream.batches))
        if shape in ("json", "parquet"):
            formats.write(limited, out, "json" if shape == "json" else "parquet")
        else:
            formats.write_csv(limited, out, spreadsheet=shape == "spreadsheet")
        return out.getvalue()


def _first_rows(stream: Stream, count: int) -> pa.Table:
    batches = []
    for batch in stream.batches:
        batches.append(batch.slice(0, count))
        count -= len(batch)
        if count <= 0:
            break
    return pa.Table.from_batches(batches, stream.schema)


def _within_download_limits(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + batch.nbytes
        if rows > SAVED_ROWS or size > SAVED_BYTES:
            raise AttnwhError(f"A download holds up to {SAVED_ROWS:,} rows and {SAVED_BYTES // 10**6} MB. {ELSEWHERE}")
        yield batch
