"""The catalog: a DuckDB file of views over the data folder, beside whatever the user keeps in it.

Even a reader locks a DuckDB file against writers, so the file is never edited in place: copy, edit, replace.
"""

import glob
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import duckdb

from attnwh.queries.kept import views as kept
from attnwh.queries.library import GLOSSARY, Entry, entries, files_of, identifier, literal
from attnwh.queries.subqueries import without_ctes
from attnwh.schema.folder import FORMAT, Folder, write_stubs
from attnwh.schema.table import Table
from attnwh.support import AttnwhError, files, first_line
from attnwh.support.files import Busy

Connection = duckdb.DuckDBPyConnection
STORAGE_VERSION = "v1.2.0"  # so that the DuckDB 1.4 in a BI driver can open the file
MOVED = "its views are of another folder"
OUTDATED = "its views are of another attnwh"  # which is no damage: the first query brings them up to date


def connect(temp_directory: Path | None = None) -> Connection:
    """An empty in-memory database to attach files to. `duckdb.connect(file)` would share a stale instance."""
    config = {"temp_directory": str(temp_directory or ""), "autoinstall_known_extensions": "false"}
    con = duckdb.connect(":memory:", config=dict(config))
    with suppress(duckdb.InvalidInputException):  # a notebook without widgets has no bar, and refuses the setting
        con.execute("SET enable_progress_bar = false")  # it would be drawn among the results
    return con


def attach(con: Connection, path: Path, *, write: bool = False, options: str = "") -> None:
    """Make `path` the connection's default database, in place of the one before."""
    detach(con)
    mode = f"STORAGE_VERSION '{STORAGE_VERSION}'" if write else "READ_ONLY"
    options = f"{mode}, {options}" if options else mode
    try:
        con.execute(f"ATTACH {literal(str(path))} AS warehouse (TYPE duckdb, {options}); USE warehouse")
    except duckdb.Error as error:
        files.raise_if_full(error)
        if ("lock" in str(error) and "Could not set" in str(error)) or "already attached" in str(error):
            raise Busy(f"Another program has {path} open for writing. Close it, or open it read-only.") from None
        raise AttnwhError(
            f"{path} cannot be opened as a catalog ({first_line(error)}). Check --db, or run `attnwh repair`."
        ) from None


def detach(con: Connection) -> None:
    con.execute("USE memory; DETACH DATABASE IF EXISTS warehouse")


@contextmanager
def editing(con: Connection, folder: Folder) -> Iterator[None]:
    """Attach a writable copy of the catalog, which replaces the catalog if the block succeeds."""
    with folder.lock("catalog"), connect() as guard, tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.duckdb")  # not beside the catalog: DuckDB cannot write below a `?`
        if folder.catalog.exists():
            attach(guard, folder.catalog)  # keeps out a writer, whose changes would be lost
            _copy(folder.catalog, copy)
        try:
            if not copy.exists():
                copy.write_bytes(blank().result())
            attach(con, copy, write=True)
            yield
            con.execute("CHECKPOINT warehouse")
        except duckdb.Error as error:
            files.raise_if_full(error)
            raise
        finally:
            detach(con)
        with files.replacing(folder.catalog) as temporary:
            shutil.copyfile(copy, temporary)
    _log(folder.catalog).unlink(missing_ok=True)


@cache
def blank() -> Future[bytes]:
    """The file of a new catalog. Binding every view takes seconds, so ask early: it is made on another thread."""

    def make() -> bytes:
        with tempfile.TemporaryDirectory() as scratch, connect() as con:
            attach(con, path := Path(scratch, "blank.duckdb"), write=True)
            build(con, Folder(path))
            detach(con)
            return path.read_bytes()

    import_module("pandas")  # as pyarrow will, and two threads should not be importing at once
    made = ThreadPoolExecutor(1).submit(make)
    made.add_done_callback(lambda _: blank.cache_clear() if made.exception() else None)
    return made


def check_destination(folder: Folder) -> None:
    """Refuse, before any work is done, to start a warehouse in a file that is something else."""
    if not folder.exists() and folder.catalog.exists():
        with connect() as con, suppress(Busy):
            attach(con, folder.catalog)
            check_is_catalog(con, folder)


def create(folder: Folder) -> None:
    """Make the data folder, and the catalog if there is none or it is out of date and free."""
    folder.create()
    with connect() as con, tempfile.TemporaryDirectory() as scratch, suppress(Busy):
        open_current(con, folder, Path(scratch))


def is_readable(folder: Folder) -> bool:
    """Whether the catalog is sound. Reading every row makes DuckDB check every block."""
    with connect() as con:
        try:
            attach(con, folder.catalog)
            own_definitions(con)
            for schema, name in con.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall():
                con.execute(f"SELECT max(hash(t)) FROM {identifier(schema)}.{identifier(name)} AS t").fetchall()
        except Busy:
            raise
        except (AttnwhError, duckdb.Error):
            return False
    return True


def problem(folder: Folder) -> str | None:
    """Why another client would not read this folder through its catalog, if it would not."""
    if not folder.catalog.exists():
        return "it is missing"
    if not is_readable(folder):
        return "it cannot be read"
    with connect() as con:
        attach(con, folder.catalog)
        if _macro(con, "attnwh_folder") != _home(folder):
            return MOVED
        if _macro(con, "attnwh_stamp") != stamp():
            return OUTDATED
        return None if _is_whole(con) else "it has lost a view"


def open_current(con: Connection, folder: Folder, scratch: Path) -> list[Table]:
    """Attach the catalog, read-only, first bringing it up to date with this attnwh and the folder's place.

    Where the catalog cannot be changed, a private copy in `scratch` serves instead: see `open_private`.
    """
    if folder.catalog.exists():
        attach(con, folder.catalog)
        if _is_current(con) and _macro(con, "attnwh_folder") == _home(folder):
            return []
        check_is_catalog(con, folder)
    try:
        folder.create()
        with editing(con, folder):
            (mark if _is_current(con) else build)(con, folder)
        attach(con, folder.catalog)
    except OSError:
        return open_private(con, folder, scratch, copy=folder.catalog.exists())
    return []


def open_private(con: Connection, folder: Folder, scratch: Path, *, copy: bool = False) -> list[Table]:
    """Attach a catalog of this connection's own. Returns the table versions that stubs in `scratch` stand in for."""
    path = scratch / f"{files.unique_id()}.duckdb"
    if copy:
        _copy(folder.catalog, path)
    attach(con, path, write=True)
    write_stubs(scratch)
    stubs, absent = glob.escape(scratch.as_posix()), folder.absent_versions()
    build(con, folder, {files_of(v): literal(f"{stubs}/{v.glob}") for v in absent})
    attach(con, path)
    return absent


def check_is_catalog(con: Connection, folder: Folder) -> None:
    """Refuse to put views in the place of a user's own tables, or of the rows of a standalone file."""
    tables = con.execute("SELECT table_name FROM duckdb_tables() WHERE database_name = 'warehouse'").fetchall()
    if taken := sorted({name.lower() for (name,) in tables} & _view_names()):
        raise AttnwhError(
            f"{folder.catalog} holds a table named {taken[0]!r}, where attnwh keeps a view. "
            "Rename the table, or choose another --db."
        )


def build(con: Connection, folder: Folder, stand_ins: dict[str, str] | None = None) -> None:
    """Create or replace every view and macro in the attached catalog, with some globs replaced by `stand_ins`."""
    with tempfile.TemporaryDirectory() as empty:
        # Bind against files without rows, so that neither the size nor the health of the data matters.
        write_stubs(Path(empty))
        con.execute(f"SET file_search_path = {literal(glob.escape(empty))}; BEGIN")
        mark(con, folder)
        for entry in (kept.with_kept_rows(con, each) for each in entries().values()):
            for files_glob, stand_in in (stand_ins or {}).items():
                entry = replace(entry, sql=entry.sql.replace(files_glob, stand_in))
            define(con, entry)
        comment_columns(con)
        con.execute("COMMIT")
        _bind_users_views(con)
        con.execute("RESET file_search_path")


def mark(con: Connection, folder: Folder) -> None:
    """Tell the attached catalog where its folder is, and which attnwh made it."""
    searched = "nullif(current_setting('file_search_path'), '')"
    con.execute(f"CREATE OR REPLACE MACRO attnwh_folder() AS coalesce({searched}, {literal(_home(folder))})")
    con.execute(f"CREATE OR REPLACE MACRO attnwh_stamp() AS '{stamp()}'")


def _bind_users_views(con: Connection) -> None:
    """Binding a view records the columns that its `*` now stands for, and DuckDB 1.4 insists on those."""
    query = "SELECT schema_name, view_name FROM duckdb_views() WHERE database_name = 'warehouse' AND view_name NOT IN ?"
    for schema, name in con.execute(query, [list(entries())]).fetchall():
        with suppress(duckdb.Error):
            con.sql(f"FROM {identifier(schema)}.{identifier(name)}")


def define(con: Connection, entry: Entry) -> None:
    if entry.kind == "macro":
        opening, as_table, query = entry.sql.replace("CREATE", "CREATE OR REPLACE", 1).partition(" AS TABLE\n")
        con.execute(opening + as_table + without_ctes(con, query) if as_table else opening)
        comment(con, "MACRO TABLE" if as_table else "MACRO", entry)
    else:
        con.execute(f"CREATE OR REPLACE VIEW {entry.name} AS {entry.sql}")
        comment(con, "VIEW", entry)


def comment(con: Connection, kind: str, entry: Entry) -> None:
    con.execute(f"COMMENT ON {kind} {entry.name} IS {literal(entry.description)}")


def comment_columns(con: Connection) -> None:
    """Describe the columns of attnwh's relations, as the database has recorded them: a query would bind each again."""
    query = """
        SELECT table_name, column_name FROM duckdb_columns()
        WHERE database_name = current_database() AND schema_name = 'main' AND table_name IN ?"""
    for name, column in con.execute(query, [list(_view_names())]).fetchall():
        con.execute(f"COMMENT ON COLUMN {name}.{identifier(column)} IS {literal(entries()[name].describe(column))}")


def own_definitions(con: Connection) -> set[tuple[str, str]]:
    """The name and SQL of each of attnwh's views and macros, as the attached catalog has them."""
    query = """
        SELECT view_name, sql FROM duckdb_views() WHERE database_name = 'warehouse'
        UNION ALL
        SELECT function_name, macro_definition FROM duckdb_functions() WHERE database_name = 'warehouse'"""
    return {(n, sql) for n, sql in con.execute(query).fetchall() if n in entries() or n.startswith("attnwh_")}


@cache
def stamp() -> str:
    """What a catalog with this attnwh's views is marked with."""
    return f"{FORMAT}-{hashlib.sha256(repr((entries(), GLOSSARY, kept.VIEWS)).encode()).hexdigest()[:16]}"


def _home(folder: Folder) -> str:
    """The folder as the views' globs spell it."""
    return glob.escape(folder.path.as_posix())


def _view_names() -> set[str]:
    return {entry.name for entry in entries().values() if entry.kind != "macro"}


def _is_current(con: Connection) -> bool:
    return _macro(con, "attnwh_stamp") == stamp() and _is_whole(con)


def _is_whole(con: Connection) -> bool:
    return {name for (name,) in con.execute("SELECT view_name FROM duckdb_views()").fetchall()} >= _view_names()


def _macro(con: Connection, name: str) -> str | None:
    """The value of one of the catalog's own macros, if it has that one."""
    try:
        return str(con.execute(f"SELECT {name}()").fetchall()[0][0])
    except duckdb.CatalogException:
        return None


def _log(catalog: Path) -> Path:
    return catalog.with_name(catalog.name + ".wal")


def _copy(catalog: Path, to: Path) -> None:
    shutil.copyfile(catalog, to)
    if _log(catalog).exists():  # a client died before its last changes reached the file
        shutil.copyfile(_log(catalog), _log(to))
