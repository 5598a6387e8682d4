"""Exports to any database that SQLAlchemy reaches."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from attnwh.queries import formats
from attnwh.queries.export.settings import ExportSettings
from attnwh.queries.export.source import Exported, Source
from attnwh.queries.library import identifier
from attnwh.queries.session import Stream
from attnwh.support import AttnwhError, counted_as, first_line

INSERT_ROWS = 4096
SQL_TYPES = {  # DuckDB's names and SQLAlchemy's
    "BOOLEAN": "Boolean",
    **dict.fromkeys(("TINYINT", "UTINYINT", "SMALLINT", "USMALLINT", "INTEGER"), "Integer"),
    **dict.fromkeys(("UINTEGER", "BIGINT"), "BigInteger"),
    **dict.fromkeys(("UBIGINT", "HUGEINT", "DECIMAL"), "Numeric"),
    **dict.fromkeys(formats.FLOATS, "Double"),
    "VARCHAR": "Text",
    "DATE": "Date",
    "TIMESTAMP": "DateTime",
}


def to_database(source: Source, settings: ExportSettings) -> None:
    with _transaction(settings.output, source.report) as connection:
        inspector = sa.inspect(connection)
        taken = [name for name in source.relations if inspector.has_table(name)]
        if taken and not settings.replace:
            raise AttnwhError(f"{source.report.output} has a table {taken[0]!r}. Add --replace, or use another one.")
        for name in source.relations:
            columns = [_Column(*column, connection.dialect.name) for column in source.columns[name].items()]
            table = sa.Table(name, sa.MetaData(), *(sa.Column(column.name, column.type) for column in columns))
            source.copy(name, partial(_insert, connection, table, columns), ", ".join(c.select for c in columns))
            source.report.notes += [
                f"{name}.{column.name}: the database cannot hold {change} in {counted_as(count, 'value')}."
                for column in columns
                for change, count in column.changes.items()
            ]
        source.check_unchanged()


def _insert(connection: sa.Connection, table: sa.Table, columns: list["_Column"], stream: Stream) -> None:
    table.drop(connection, checkfirst=True)
    table.create(connection)
    for column in columns:
        column.changes.clear()
    for batch in stream.batches:
        for start in range(0, batch.num_rows, INSERT_ROWS):
            part = batch.slice(start, INSERT_ROWS).columns
            values = [column.values(array.to_pylist()) for column, array in zip(columns, part, strict=True)]
            rows = [dict(zip((c.name for c in columns), row, strict=True)) for row in zip(*values, strict=True)]
            connection.execute(table.insert(), rows)


@contextmanager
def _transaction(output: Any, report: Exported) -> Iterator[sa.Connection]:
    """One transaction on the database of a URL. Its errors become ours, without the password."""
    try:
        url = sa.make_url(output)
    except (sa.exc.ArgumentError, ValueError):
        raise AttnwhError("-o is not an SQLAlchemy URL. One reads DIALECT://USER:PASSWORD@HOST/DATABASE.") from None
    if "@" in f"{url.host}{url.database}" and url.password:
        raise AttnwhError("The URL has a second @. Write one in a password as %40.")
    report.output = url.set(query={}).render_as_string(hide_password=True)  # a query may hold secrets too
    backend, database = url.get_backend_name(), url.database or ":memory:"
    if backend == "duckdb" or (backend, database) == ("sqlite", ":memory:"):
        raise AttnwhError("Give -o a file: heads.duckdb for DuckDB, or sqlite:///heads.db for SQLite.")
    new_file = backend == "sqlite" and not Path(database).exists()
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    except (ImportError, sa.exc.ArgumentError) as error:
        raise AttnwhError(
            f"No driver takes {report.output} ({first_line(error)}). Check the URL, or install the driver: "
            "for postgresql+psycopg://, `pip install 'psycopg[binary]'`."
        ) from None
    try:
        with engine.begin() as connection:
            if backend == "sqlite":  # its driver would begin only at the first INSERT, after DROP and CREATE
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
    except sa.exc.SQLAlchemyError as error:
        cause = first_line(getattr(error, "orig", None) or error)
        for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
            cause = cause.replace(secret, "***")
        full = re.search("disk is full|No space left|disk I/O error", cause)
        remedy = "Free some space there" if full else "Check the URL, and that you may create tables there"
        raise AttnwhError(f"The export to {report.output} failed ({cause}). {remedy}.") from None
    finally:
        if new_file and Path(database).exists() and not Path(database).stat().st_size:
            Path(database).unlink()


class _Column:
    """A column on its way to another database: how it is read, its type there, and what had to change."""

    def __init__(self, name: str, kind: str, dialect: str) -> None:
        self.name, self.select = name, identifier(name)
        self.changes: Counter[str] = Counter()
        self._postgres, self._json = dialect == "postgresql", False
        self.type: sa.types.TypeEngine[Any]
        kind = re.sub(r"^DECIMAL\(\d+,\d+\)$", "DECIMAL", kind)
        if kind in SQL_TYPES:
            self.type = getattr(sa, SQL_TYPES[kind])()
        elif self._postgres and kind.removesuffix("[]") in SQL_TYPES:
            self.type = sa.ARRAY(getattr(sa, SQL_TYPES[kind.removesuffix("[]")])())
        elif re.search(r"^(JSON|MAP|STRUCT)|\]$", kind):
            self.type = JSONB(none_as_null=True) if self._postgres else sa.JSON(none_as_null=True)
            self.select, self._json = f"to_json({self.select})", True
        else:
            self.type, self.select = sa.Text(), f"{self.select}::VARCHAR"

    def values(self, given: list[Any]) -> list[Any]:
        return [self._held(json.loads(value) if self._json and value else value) for value in given]

    def _held(self, value: Any) -> Any:
        if isinstance(value, float):
            if (self._json and not math.isfinite(value)) or (not self._postgres and math.isnan(value)):
                self.changes[f"{'NaN' if math.isnan(value) else 'infinity'}, which became NULL"] += 1
                return None
        elif isinstance(value, str):
            if self._postgres and "\0" in value:
                self.changes["the NUL character, which became U+FFFD"] += 1
                return value.replace("\0", "\ufffd")  # one for one, so that character offsets hold
        elif isinstance(value, list):
            return [self._held(item) for item in value]
        elif isinstance(value, dict):
            return {self._held(key): self._held(item) for key, item in value.items()}
        return value
