"""Copying runs out of a warehouse: to a DuckDB file, to Parquet or CSV, or to another database. See docs/bi.md."""

import json
import math
import re
import shutil
import tempfile
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from attnwh.queries import catalog, formats
from attnwh.queries.library import entries, identifier, literal, uses
from attnwh.queries.options import ExportOptions
from attnwh.queries.session import Session, Stream, explained
from attnwh.schema import files
from attnwh.schema.errors import AttnwhError, did_you_mean, first_line
from attnwh.schema.folder import Folder

if TYPE_CHECKING:
    import sqlalchemy

BLOCK_SIZE = 65536  # a table takes at least one block; much smaller blocks go without bit-packing
INSERT_ROWS = 4096
DERIVED = ("edges", "dependency_predictions", "span_attention")  # huge, or a pass over every weight
LARGE = ("attention", "focus", *DERIVED)
LEFT_OUT = {"duckdb": (), "parquet": DERIVED, "csv": LARGE, "url": LARGE}  # unless --relation names them
ENDINGS = (".duckdb", ".parquet", ".csv")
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


@dataclass
class Exported:
    """What an export wrote, and wherein it differs from the warehouse."""

    output: str  # a URL is without its password
    runs: list[str]
    rows: dict[str, int] = field(default_factory=dict)  # by relation
    views: list[str] = field(default_factory=list)  # in a DuckDB file, over its own tables
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        views = f", with {_counted(len(self.views), 'view')}," if self.views else ""
        lines = [
            f"Exported {_counted(sum(self.rows.values()), 'row')} in {_counted(len(self.rows), 'table')}{views} "
            f"to {self.output}",
            f"Runs: {', '.join(self.runs) or 'none'}.",
        ]
        if empty := [name for name, count in self.rows.items() if not count]:
            lines.append(textwrap.fill(f"Without rows: {', '.join(sorted(empty))}.", 110, subsequent_indent="  "))
        if self.left_out:
            lines.append(f"Left out for their size: {', '.join(self.left_out)}. Name them with --relation.")
        return "\n".join(map(formats.printable, "\n".join([*lines, *self.notes]).split("\n")))


def export(session: Session, options: ExportOptions) -> Exported:
    """Write the chosen runs and relations. The output appears whole or not at all."""
    format = _format(options)
    source = _Source(session, options, format)
    if format == "url":
        _to_database(source, options)
    elif format == "duckdb":
        with _new_file(session.folder, options) as path:
            _to_duckdb(source, path)
    elif Path(options.output).suffix.lower() in ENDINGS:
        if len(source.relations) > 1:
            raise AttnwhError(f"{options.output} can hold one relation. Name it with --relation, or give -o a folder.")
        with _new_file(session.folder, options) as path:
            _to_files(source, {source.relations[0]: path}, format, options.spreadsheet)
    else:
        with _new_folder(source, options) as path:
            paths = {name: path / f"{quote(name, safe=' ')}.{format}" for name in source.relations}
            _to_files(source, paths, format, options.spreadsheet)
    return source.report


def _format(options: ExportOptions) -> str:
    output = str(options.output or "")
    if not output:
        raise AttnwhError("Give -o a .duckdb file, a folder or an SQLAlchemy URL.")
    if "://" in output:
        if options.format or options.spreadsheet:
            raise AttnwhError("A URL names a database, which has no file format. Leave out --format and --spreadsheet.")
        return "url"
    if re.match(r"[\w+]{2,}:/", output):
        raise AttnwhError("-o looks like a URL that lacks a slash. One reads DIALECT://USER:PASSWORD@HOST/DATABASE.")
    ending = Path(output).suffix.lower()
    told = ending[1:] if ending in ENDINGS else None
    if ending and not (told or options.format or output.endswith("/") or Path(output).expanduser().is_dir()):
        raise AttnwhError(
            f"The ending of {output} names no format. Add --format, or give -o a .duckdb file, a folder, "
            "or a URL such as sqlite:///heads.db."
        )
    format = options.format or told or ("csv" if options.spreadsheet else "parquet")
    if told and told != format:
        raise AttnwhError(f"{output} does not fit --format {format}. Change one of them.")
    if options.spreadsheet and format != "csv":
        raise AttnwhError(f"--spreadsheet is for CSV, and this export is {format}. Leave it out.")
    return format


class _Source:
    """The chosen rows of a warehouse, and the report of what has been read."""

    def __init__(self, session: Session, options: ExportOptions, format: str) -> None:
        self.session = session
        before = session.folder.generation()
        self.columns: dict[str, dict[str, str]] = {}  # each relation's names and types
        for row in session.rows(
            "SELECT table_name, column_name, data_type FROM duckdb_columns() "
            "WHERE database_name = 'warehouse' AND schema_name = 'main' ORDER BY table_name, column_index"
        ):
            self.columns.setdefault(row["table_name"], {})[row["column_name"]] = row["data_type"]
        self.named = [self._relation(name) for name in options.relations]
        own = [name for name in entries() if name in self.columns]
        if not own and not self.named:
            raise AttnwhError(f"{session.folder.catalog} holds none of attnwh's relations. Check --db.")
        left_out = [] if self.named else [name for name in LEFT_OUT[format] if name in own]
        self.relations = list(dict.fromkeys(self.named)) or [name for name in own if name not in left_out]

        known = self._runs()
        for name in options.runs:
            if name not in known:
                hint = did_you_mean(name, known) or " `attnwh ls` lists the runs."
                raise AttnwhError(f"There is no run {name!r} in {session.folder.catalog}.{hint}")
        self.all_runs = not options.runs
        self.report = Exported(str(options.output), options.runs or known, left_out=left_out)
        self._chosen = f"run IN ({', '.join(map(literal, self.report.runs)) or 'NULL'})"
        self._markers = self._of_chosen(before)
        self._note_dependencies()

    def _relation(self, name: str) -> str:
        for known in self.columns:
            if known.lower() == name.lower():
                return known
        if name in entries() and entries()[name].kind == "macro":
            raise AttnwhError(f"{name} is a macro. Keep a call of it with CREATE VIEW, and export that view.")
        hint = did_you_mean(name, self.columns) or " `attnwh describe` lists them."
        raise AttnwhError(f"There is no relation {name!r} in {self.session.folder.catalog}.{hint}")

    def _runs(self) -> list[str]:
        """An export of single relations may lack `runs`."""
        holders = [name for name, columns in self.columns.items() if name in entries() and "run" in columns]
        selects = [f"SELECT DISTINCT run FROM {name}" for name in (["runs"] if "runs" in holders else holders)]
        return sorted(row["run"] for row in self.session.rows(" UNION ".join(selects))) if selects else []

    def _note_dependencies(self) -> None:
        """A result is exported with its run, also where another run that it rests on is not."""
        if not {"analyses", "runs"} <= self.columns.keys():
            return
        query = f"""
            WITH needs AS (SELECT run, analysis, unnest(depends_on) AS run_id FROM analyses WHERE {self._chosen})
            SELECT needs.run, needs.analysis, coalesce(runs.run, needs.run_id) AS other
            FROM needs LEFT JOIN runs USING (run_id)
            ORDER BY ALL"""
        self.report.notes += [
            f"The result {row['analysis']} of {row['run']} also rests on the run {row['other']}, which is not "
            "exported. Its rows are kept, and their depends_on holds that run's id."
            for row in self.session.rows(query)
            if row["other"] not in self.report.runs
        ]

    def stream(self, name: str, select: str = "*") -> Stream:
        query = f"SELECT {select} FROM {identifier(name)}"
        if "run" in self.columns[name] and (name in entries() or not self.all_runs):
            query += f" WHERE {self._chosen}"
        elif not self.all_runs:
            self.report.notes.append(f"{name} has no column `run`, so all its rows are exported.")
        stream = self.session.stream(query)
        self.report.rows[name] = 0

        def counted() -> Iterator[Any]:
            for batch in stream.batches:
                self.report.rows[name] += batch.num_rows
                yield batch

        return Stream(stream.schema, stream.types, counted())

    def check_unchanged(self) -> None:
        """Relations are read one after another, so they fit together only if their runs stood still."""
        if self._of_chosen(self.session.folder.generation()) != self._markers:
            raise AttnwhError("A run was replaced, dropped or analysed during the export. Repeat the export.")

    def _of_chosen(self, markers: frozenset[Path]) -> set[Path]:
        homes = [self.session.folder.run_path(run) for run in self.report.runs]
        return {marker for marker in markers if any(map(marker.is_relative_to, homes))}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


# Files and folders


def _target(folder: Folder, options: ExportOptions) -> Path:
    target = Path(options.output).expanduser().resolve()
    if target == folder.catalog or target.is_relative_to(folder.path) or Path(f"{target}.data").is_dir():
        raise AttnwhError(f"{options.output} is part of a warehouse. Give -o another place.")
    if not target.parent.is_dir():
        raise AttnwhError(f"The folder {target.parent} does not exist. Make it, or give -o another place.")
    return target


@contextmanager
def _new_file(folder: Folder, options: ExportOptions) -> Iterator[Path]:
    target = _target(folder, options)

    def check() -> None:
        if target.exists() and not target.is_file():
            raise AttnwhError(f"{options.output} is not a plain file. Give -o another name.")
        if target.exists() and not options.replace:
            raise AttnwhError(f"{options.output} exists. Add --replace, or give -o another name.")
        if Path(f"{target}.wal").exists():  # DuckDB would replay it into the new file
            raise AttnwhError(f"A program is writing to {options.output}. Close it, or delete {target}.wal.")

    check()
    with files.replacing(target) as temporary:
        yield temporary
        check()


@contextmanager
def _new_folder(source: _Source, options: ExportOptions) -> Iterator[Path]:
    target = _target(source.session.folder, options)
    ours = {quote(name, safe=" ") + ending for name in (*entries(), *source.columns) for ending in (".csv", ".parquet")}

    def check() -> None:
        if target.exists() and (not target.is_dir() or target == Path.cwd()):
            raise AttnwhError(f"{options.output} is a file or the working folder. Give -o a new folder.")
        found = sorted(target.iterdir()) if target.exists() else []
        if foreign := [path.name for path in found if path.name not in ours or not path.is_file()]:
            raise AttnwhError(f"{options.output} holds {foreign[0]}, which no export wrote. Give -o a new folder.")
        if found and not options.replace:
            raise AttnwhError(f"{options.output} holds an export. Add --replace, or give -o a new folder.")

    check()
    new, old = (target.with_name(f".{files.unique_id()}.tmp") for _ in range(2))
    new.mkdir()
    try:
        yield new
        check()
        if not target.exists():
            new.rename(target)
            return
        shutil.copymode(target, new)
        if not files.exchange(new, target):
            target.rename(old)
            new.rename(target)
            files.remove(old)
    finally:
        files.remove(new)


def _to_files(source: _Source, paths: dict[str, Path], format: str, spreadsheet: bool) -> None:
    risky = False
    for name, path in paths.items():
        with path.open("wb") as file:
            if format == "csv":
                risky |= formats.write_csv(source.stream(name), file, spreadsheet=spreadsheet)
            else:
                formats.write(source.stream(name), file, "parquet")
    source.report.notes += [formats.FORMULA_NOTE] * risky
    source.check_unchanged()


def _to_duckdb(source: _Source, path: Path) -> None:
    """A file that holds its own rows, with every view and macro that they suffice for.

    A view that was asked for without its tables becomes a table.
    """
    beside = None if "?" in str(path) else path.parent  # DuckDB cannot write below a `?`
    with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=beside) as scratch:
        made: set[str] = set()
        with catalog.connect(Path(scratch, "spill")) as con, explained(con):
            catalog.attach(con, Path(scratch, "new.duckdb"), write=True, options=f"BLOCK_SIZE {BLOCK_SIZE}")
            for name, entry in entries().items():
                if entry.kind != "table" and (uses(entry.sql) & entries().keys()) - {name} <= made:
                    catalog.define(con, entry)
                    source.report.views += [name] * (entry.kind == "view")
                elif name in source.relations:
                    _copy(source.stream(name), con, name)
                    catalog.comment(con, "TABLE", entry)
                else:
                    continue
                made.add(name)
            for name in source.relations:
                if name not in made:  # the user's own
                    _copy(source.stream(name), con, name)
            con.execute("CHECKPOINT warehouse")
        shutil.move(Path(scratch, "new.duckdb"), path)
    source.check_unchanged()


def _copy(stream: Stream, con: catalog.Connection, name: str) -> None:
    columns = (f"{identifier(column)} {kind}" for column, kind in zip(stream.schema.names, stream.types, strict=True))
    con.execute(f"CREATE TABLE {identifier(name)} ({', '.join(columns)})")
    con.register("attnwh_rows", stream.reader())
    con.execute(f"INSERT INTO {identifier(name)} FROM attnwh_rows")
    con.unregister("attnwh_rows")


# Other databases


def _to_database(source: _Source, options: ExportOptions) -> None:
    import sqlalchemy as sa

    with _transaction(options.output, source.report) as connection:
        inspector = sa.inspect(connection)
        taken = [name for name in source.relations if inspector.has_table(name)]
        if taken and not options.replace:
            raise AttnwhError(f"{source.report.output} has a table {taken[0]!r}. Add --replace, or use another one.")
        for name in source.relations:
            columns = [_Column(*column, connection.dialect.name) for column in source.columns[name].items()]
            table = sa.Table(name, sa.MetaData(), *(sa.Column(column.name, column.type) for column in columns))
            if name in taken:
                table.drop(connection)
            table.create(connection)
            for batch in source.stream(name, ", ".join(column.select for column in columns)).batches:
                for start in range(0, batch.num_rows, INSERT_ROWS):
                    part = batch.slice(start, INSERT_ROWS).columns
                    values = [column.values(array.to_pylist()) for column, array in zip(columns, part, strict=True)]
                    rows = [dict(zip(source.columns[name], row, strict=True)) for row in zip(*values, strict=True)]
                    connection.execute(table.insert(), rows)
            source.report.notes += [
                f"{name}.{column.name}: the database cannot hold {change} in {_counted(count, 'value')}."
                for column in columns
                for change, count in column.changes.items()
            ]
        source.check_unchanged()


@contextmanager
def _transaction(output: Any, report: Exported) -> Iterator["sqlalchemy.Connection"]:
    """One transaction on the database of a URL. Its errors become ours, without the password."""
    import sqlalchemy as sa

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
        raise AttnwhError(
            f"The export to {report.output} failed ({cause}). Check the URL, and that you may create tables there."
        ) from None
    finally:
        if new_file and Path(database).exists() and not Path(database).stat().st_size:
            Path(database).unlink()


class _Column:
    """A column on its way to another database: how it is read, its type there, and what had to change."""

    def __init__(self, name: str, kind: str, dialect: str) -> None:
        import sqlalchemy as sa
        from sqlalchemy.dialects.postgresql import JSONB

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
