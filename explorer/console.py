"""A user's own query from the page: it may only read, and only the warehouse, and only so much."""

import io
from collections.abc import Iterator
from typing import Literal

import duckdb
import pyarrow as pa

from attnwh.analysis.figures import own_query
from attnwh.explorer import pages
from attnwh.queries import answers, formats
from attnwh.queries.safety import confinement
from attnwh.queries.session import Session, Stream, explained
from attnwh.schema import Folder
from attnwh.support import AttnwhError

Shape = Literal["table", "chart", "csv", "spreadsheet", "json", "parquet"]
SECONDS = 60
SHOWN_ROWS, SHOWN_BYTES = 1_000, 20_000_000
SAVED_ROWS, SAVED_BYTES = 1_000_000, 500_000_000
MEMORY = "4GB"  # beyond which DuckDB spills to disk, so that an ingest beside it keeps its own
ELSEWHERE = "`attnwh sql` has no such limit."


class Console:
    """One query's session. Each query has its own, which sees the user's latest views, and keeps nothing."""

    def __init__(self, folder: Folder) -> None:
        self._session = session = Session(folder)
        session.confine(MEMORY)
        session.check()

    def answer(self, query: str, shape: Shape) -> bytes:
        try:
            self._require_select(query)
            if shape == "chart":
                return pages.as_json(own_query.figure(self._session, query).panel())
            return self._table(query) if shape == "table" else self._file(query, shape)
        except AttnwhError as error:
            if confinement.is_refusal(error):
                raise AttnwhError(f"The console reads no file outside the warehouse. {ELSEWHERE}") from None
            raise

    def interrupt(self) -> None:
        self._session.connection.interrupt()

    def close(self) -> None:
        self._session.close()

    def _require_select(self, query: str) -> None:
        with explained(self._session):
            statements = self._session.connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            how = "List a PIVOT's values with IN." if "pivot" in query.lower() else "Try `FROM runs`."
            raise AttnwhError(f"The console only reads, and takes one SELECT. {how} {ELSEWHERE}")
        with explained(self._session):
            writer = confinement.writing_function(self._session.connection, statements[0].query)
        if writer:
            raise AttnwhError(f"The console only reads, and {writer}() may do more. {ELSEWHERE}")

    def _table(self, query: str) -> bytes:
        stream, notes = answers.stream_with_notes(self._session, query)
        rows = _first(stream, SHOWN_ROWS + 1)
        if rows.nbytes > SHOWN_BYTES:
            raise AttnwhError("These rows are too large for a page. Download them, or select less.")
        if len(rows) > SHOWN_ROWS:
            notes.append(f"These are the first {SHOWN_ROWS:,} rows of more. A download takes up to {SAVED_ROWS:,}.")
        shown = Stream(stream.schema, stream.types, iter(rows.slice(0, SHOWN_ROWS).to_batches()))
        numeric = (formats.NUMBER.fullmatch(kind) is not None for kind in stream.types)
        columns = [{"name": name, "numeric": is_so} for name, is_so in zip(stream.schema.names, numeric, strict=True)]
        cells = [row for batch in formats.texts(shown) for row in batch]
        return pages.as_json({"columns": columns, "rows": cells, "notes": notes, "whole": len(rows) <= SHOWN_ROWS})

    def _file(self, query: str, shape: Shape) -> bytes:
        stream, out = self._session.stream(query), io.BytesIO()
        bounded = Stream(stream.schema, stream.types, _bounded(stream.batches))
        if shape in ("json", "parquet"):
            formats.write(bounded, out, "json" if shape == "json" else "parquet")
        else:
            formats.write_csv(bounded, out, spreadsheet=shape == "spreadsheet")
        return out.getvalue()


def _first(stream: Stream, most: int) -> pa.Table:
    batches = []
    for batch in stream.batches:
        batches.append(batch.slice(0, most))
        if (most := most - len(batch)) <= 0:
            break
    return pa.Table.from_batches(batches, stream.schema)


def _bounded(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + batch.nbytes
        if rows > SAVED_ROWS or size > SAVED_BYTES:
            raise AttnwhError(f"A download holds up to {SAVED_ROWS:,} rows and {SAVED_BYTES // 10**6} MB. {ELSEWHERE}")
        yield batch
