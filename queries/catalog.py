"""The catalog: a DuckDB file of views over the data folder, beside whatever the user keeps in it.

Even a reader locks a DuckDB file against writers, so the file is never edited in place: copy, edit, replace.
It may also come from someone else, so none of its SQL runs until `safety` has found it harmless.
"""

import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import duckdb

from attnwh.queries.kept import views as kept
from attnwh.queries.library import (
    GLOSSARY,
    INTERNAL,
    Entry,
    entries,
    files_of,
    identifier,
    in_dependency_order,
    literal,
    public_entries,
)
from attnwh.queries.safety import definitions, retired
from attnwh.queries.safety.audit import STAMP_MACRO, is_own, own_keys
from attnwh.queries.safety.confinement import confine
from attnwh.queries.safety.definitions import FOLDER_MACRO, Contents, Definition, Key
from attnwh.queries.safety.passed import unsafe_own_definition
from attnwh.schema.folder import FORMAT, Folder, write_stubs
from attnwh.schema.table import Table
from attnwh.support import AttnwhError, files, first_line, note
from attnwh.support.files import Busy

Connection = duckdb.DuckDBPyConnection
Versions = dict[Path, tuple[int, int, int]]  # the inode, size and time of each of a catalog's files
STORAGE_VERSION = "v1.2.0"  # so that the DuckDB 1.4 in a BI driver can open the file
MOVED = "its views are of another folder"
OUTDATED = "its views are of another attnwh"  # which is no damage: the first query brings them up to date
LOST = "it has lost a view"
LOG_ENDINGS = (".wal", ".wal.checkpoint", ".wal.recovery")  # of what a client leaves that dies before its checkpoint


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
        if files.says_no_locks(error):
            raise Busy(
                f"The file system of {path} has no locks, which DuckDB needs. Copy the warehouse to another disk."
            ) from None
        if ("lock" in str(error) and "Could not set" in str(error)) or "already attached" in str(error):
            raise Busy(f"Another program has {path} open for writing. Close it, or open it read-only.") from None
        raise AttnwhError(
            f"{path} cannot be opened as a catalog ({first_line(error)}). Check --db, or run `attnwh repair`."
        ) from None


def detach(con: Connection) -> None:
    con.execute("USE memory; DETACH DATABASE IF EXISTS warehouse")


def own_files(catalog: Path) -> list[Path]:
    """A DuckDB file, and the logs that DuckDB looks for when it opens that."""
    start, question_mark, rest = str(catalog).partition("?")  # DuckDB takes the rest for a URL's query
    return [Path(start + ending + question_mark + rest) for ending in ("", *LOG_ENDINGS)]


@contextmanager
def inspecting(path: Path) -> Iterator[Connection]:
    """Attach a file, which keeps out writers, to a confined connection: replaying a log evaluates its expressions."""
    if linked := [log for log in own_files(path)[1:] if log.is_symlink()]:
        raise AttnwhError(f"{linked[0]} is a symbolic link, and attnwh follows none inside a warehouse. Delete it.")
    with connect() as con:
        confine(con, files=own_files(path))
        attach(con, path)
        yield con


@contextmanager
def editing(con: Connection, folder: Folder) -> Iterator[None]:
    """Attach a writable copy of the catalog, which replaces the catalog if the block succeeds.

    A process loses its lock on a file whenever it closes any descriptor of that file, as copying and detaching do.
    So the lock is taken after those. Another thread may still lose it, and so it is taken once more at the end, and a
    catalog that has changed is left as it is.
    """
    with folder.lock("catalog"), tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.duckdb")  # not beside the catalog: DuckDB cannot write below a `?`
        before = _versions(folder.catalog)
        try:
            detach(con)
            if folder.catalog.exists():
                copy_to(folder.catalog, copy)
            else:
                copy.write_bytes(blank().result())
            with _without_writers(folder.catalog, before):
                attach(con, copy, write=True)
                yield
                con.execute("CHECKPOINT warehouse")
                detach(con)
                _replace(folder.catalog, copy, before)
        except duckdb.Error as error:
            files.raise_if_full(error)
            raise
        finally:
            detach(con)


def _replace(catalog: Path, copy: Path, before: Versions) -> None:
    with _without_writers(catalog, before):
        with files.replacing(catalog) as temporary:
            shutil.copyfile(copy, temporary)
        for log in before.keys() - {catalog}:  # the copy has their changes. Any other log is of the new file
            log.unlink(missing_ok=True)


@contextmanager
def _without_writers(catalog: Path, before: Versions) -> Iterator[None]:
    """Keep writers from the catalog, and fail if one has been there since `before`."""
    with inspecting(catalog) if catalog.exists() else nullcontext():
        if _versions(catalog) != before:
            raise Busy(f"Another program changed {catalog} meanwhile, so attnwh's change was not stored. Repeat it.")
        yield


def _versions(catalog: Path) -> Versions:
    found = {}
    for path in own_files(catalog):
        with suppress(FileNotFoundError):
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


def _has_log(catalog: Path) -> bool:
    return any(map(os.path.lexists, own_files(catalog)[1:]))


def copy_to(catalog: Path, to: Path) -> None:
    """Copy a catalog with the changes in its log, and leave the copy without a log."""
    with inspecting(catalog):
        for source, target in zip(own_files(catalog), own_files(to), strict=True):
            if source.exists():
                shutil.copyfile(source, target)
    if _has_log(to):
        with connect() as con:
            confine(con, files=own_files(to))
            attach(con, to, write=True)
            con.execute("CHECKPOINT warehouse")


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
        with suppress(Busy), inspecting(folder.catalog) as con:
            check_is_catalog(con, folder)


def create(folder: Folder) -> None:
    """Make the data folder, and the catalog if there is none or it is out of date and free."""
    folder.create()
    with connect() as con, tempfile.TemporaryDirectory() as scratch, suppress(Busy):
        open_current(con, folder, Path(scratch))


def is_readable(folder: Folder) -> bool:
    """Whether the catalog is sound. Reading every stored column makes DuckDB check every block."""
    try:
        with inspecting(folder.catalog) as con:
            for table in (each for each in definitions.read(con).definitions if each.kind == "TABLE"):
                name = f"warehouse.{identifier(table.schema)}.{identifier(table.name)}"
                stored = f"SELECT DISTINCT column_name FROM system.main.pragma_storage_info({literal(name)})"
                for (column,) in con.execute(stored).fetchall():  # and so no computed column, which is a user's SQL
                    con.execute(f"SELECT system.main.max(system.main.hash({identifier(column)})) FROM {name}")
                    con.fetchall()
    except Busy:
        raise
    except (AttnwhError, duckdb.Error):
        return False
    return True


def has_shadows(folder: Folder) -> bool:
    """Whether the catalog has a view or macro with the name of one of DuckDB's."""
    with inspecting(folder.catalog) as con:
        return bool(definitions.read(con).shadows())


def problem(folder: Folder) -> str | None:
    """Why another client would not read this folder through its catalog, if it would not."""
    if not folder.catalog.exists():
        return "it is missing"
    if not is_readable(folder):
        return "it cannot be read"
    with inspecting(folder.catalog) as con:
        contents = definitions.read(con)
        if contents.shadows():
            return _shadowing(contents)
        return _alteration(con, contents) or _misplacement(contents, folder) or _staleness(contents)


def open_current(con: Connection, folder: Folder, scratch: Path) -> list[Table]:
    """Attach the catalog, read-only, first bringing it up to date with this attnwh and the folder's place.

    Where the catalog cannot be changed, a private copy in `scratch` serves instead: see `open_private`.
    """
    try:
        if folder.catalog.exists() and _has_log(folder.catalog):
            with connect() as editor, editing(editor, folder):
                pass  # which takes the log's changes in, so that `con` does not replay them
    except OSError:
        return open_private(con, folder, scratch, copy=True)
    if folder.catalog.exists():
        attach(con, folder.catalog)
        contents = definitions.read(con)
        _check_is_catalog(contents, folder)
        if contents.shadows():
            note(f"In {folder.catalog}, {_shadowing(contents)}, so attnwh leaves that out. Run `attnwh repair`.")
            return open_private(con, folder, scratch, copy=True)
        if altered := _alteration(con, contents):
            note(f"In {folder.catalog}, {altered}. attnwh is putting its own views and macros back.")
        elif not (_misplacement(contents, folder) or _staleness(contents)):
            return []
        detach(con)
    try:
        _update(folder)
    except OSError:
        return open_private(con, folder, scratch, copy=folder.catalog.exists())
    attach(con, folder.catalog)
    return []


def warn_if_named_like_schema(path: Path) -> None:
    """Another client calls a database after its file, and DuckDB then cannot tell it from the schema of that name."""
    if path.name.partition(".")[0].lower() == INTERNAL:
        note(
            f"Warning: other DuckDB programs cannot read the views of {path}, because they confuse its name with the "
            f"schema `{INTERNAL}`. Rename the file and any data folder beside it, or ATTACH it under another name."
        )


def _update(folder: Folder) -> None:
    warn_if_named_like_schema(folder.catalog)
    folder.create()
    with connect() as con, editing(con, folder):
        contents = definitions.read(con)
        if contents.shadows() or _alteration(con, contents) or _staleness(contents):
            build(con, folder)
        else:
            mark(con, folder)


def open_private(con: Connection, folder: Folder, scratch: Path, *, copy: bool = False) -> list[Table]:
    """Attach a catalog of this connection's own. Returns the table versions that stubs in `scratch` stand in for."""
    path = scratch / f"{files.unique_id()}.duckdb"
    if copy:
        copy_to(folder.catalog, path)
    write_stubs(scratch)
    stubs, absent = glob.escape(scratch.as_posix()), folder.absent_versions()
    with connect() as builder:
        attach(builder, path, write=True)
        _drop_shadows(builder)
        build(builder, folder, {files_of(v): literal(f"{stubs}/{v.glob}") for v in absent}, scratch)
        detach(builder)
    attach(con, path)
    return absent


def open_standalone(con: Connection, path: Path, scratch: Path) -> None:
    """Attach, read-only, a file that holds its own rows. It is never changed: a private copy is, if need be."""
    opened = copy = scratch / f"{files.unique_id()}.duckdb"
    if _has_log(path):
        copy_to(path, copy)
    else:
        opened = path
    attach(con, opened)
    contents = definitions.read(con)
    if contents.shadows():
        note(f"In {path}, {_shadowing(contents)}, so attnwh leaves that out.")
        detach(con)
        if not copy.exists():
            copy_to(path, copy)
        with connect() as editor:
            attach(editor, copy, write=True)
            _drop_shadows(editor)
            detach(editor)
        attach(con, copy)
        contents = definitions.read(con)
    if unsafe := unsafe_own_definition(con, contents, standalone=True):
        detach(con)
        if any(view.kind == "VIEW" for view in contents.named(("relation", "runs"))) and contents.named(FOLDER_MACRO):
            raise AttnwhError(f"{path} has no data folder beside it. Put {path.name}.data there, or check --db.")
        raise AttnwhError(
            f"{path} is not as attnwh wrote it, and could reach your other files: {unsafe}. Export it again."
        )


def prepare_for_users_change(con: Connection, folder: Folder) -> None:
    """Make sure that a user's statement may run on the copy that `editing` has attached."""
    contents = definitions.read(con)
    if unsafe := _shadowing(contents) if contents.shadows() else _alteration(con, contents):
        raise AttnwhError(f"In {folder.catalog}, {unsafe}. Run `attnwh repair` before you change it.")
    if _misplacement(contents, folder):
        _mark_folder(con, folder)


@contextmanager
def keeping_own_names(con: Connection) -> Iterator[None]:
    """Fail if a user's statement changes one of attnwh's definitions, or takes the name of one of DuckDB's."""
    before = _own(definitions.read(con))
    yield
    contents = definitions.read(con)
    if changed := sorted(each.name for each in before - _own(contents)):
        raise AttnwhError(f"{changed[0]} is attnwh's own and cannot be changed. Use another name.")
    if shadows := contents.shadows():
        raise AttnwhError(f"{shadows[0].name} is DuckDB's own, and attnwh's views may rely on it. Use another name.")


def check_is_catalog(con: Connection, folder: Folder) -> None:
    """Refuse to put views in the place of a user's own tables, or of the rows of a standalone file."""
    _check_is_catalog(definitions.read(con), folder)


def _check_is_catalog(contents: Contents, folder: Folder) -> None:
    tables = {each.name.lower() for each in contents.definitions if each.kind == "TABLE" and each.schema == "main"}
    if taken := sorted(tables & _view_names()):
        raise AttnwhError(
            f"{folder.catalog} holds a table named {taken[0]!r}, where attnwh keeps a view. "
            "Rename the table, or choose another --db."
        )


def build(con: Connection, folder: Folder, replacements: dict[str, str] | None = None, *readable: Path) -> None:
    """Create or replace every view and macro in the attached catalog, with some globs replaced by `replacements`.

    This binds the user's views too, so it confines the connection, to the `readable` folders that hold the stand-ins.
    """
    with tempfile.TemporaryDirectory() as empty:
        # Bind against files without rows, so that neither the size nor the health of the data matters.
        write_stubs(Path(empty))
        confine(con, Path(empty), *readable)
        for dropped in _drop_shadows(con):
            note(f"Removed {dropped}, which was: {dropped.sql}")
        con.execute(f"SET file_search_path = {literal(glob.escape(empty))}; BEGIN")
        retired.drop_retired_names(con)
        mark(con, folder)
        for entry in (kept.with_kept_rows(con, each) for each in in_dependency_order()):
            for files_glob, stand_in in (replacements or {}).items():
                entry = replace(entry, sql=entry.sql.replace(files_glob, stand_in))
            define(con, entry)
        comment_columns(con)
        con.execute("COMMIT")
        _bind_users_views(con)
        con.execute("RESET file_search_path")


def mark(con: Connection, folder: Folder) -> None:
    """Tell the attached catalog where its folder is, and which attnwh made it."""
    _mark_folder(con, folder)
    con.execute(f"CREATE OR REPLACE MACRO attnwh_stamp() AS {literal(stamp())}")


def _mark_folder(con: Connection, folder: Folder) -> None:
    con.execute(f"CREATE OR REPLACE MACRO attnwh_folder() AS {_folder_sql(_home(folder))}")


def _drop_shadows(con: Connection) -> list[Definition]:
    dropped = _shadows_and_callers(definitions.read(con))
    for each in dropped:  # a macro's overloads go together
        con.execute(f"DROP {each.kind} IF EXISTS warehouse.{identifier(each.schema)}.{identifier(each.name)}")
    return dropped


def _shadows_and_callers(contents: Contents) -> list[Definition]:
    """Without a macro named `log`, a user's view that calls it would give the numbers of DuckDB's, so it goes too."""
    shadows, own = contents.shadows(), _own(contents)
    return shadows + [each for each in contents.callers(shadows) if each not in own]


def _bind_users_views(con: Connection) -> None:
    """Binding a view records the columns that its `*` now stands for, and DuckDB 1.4 insists on those."""
    for view in definitions.read(con).definitions:
        if view.kind == "VIEW" and not is_own(view):
            with suppress(duckdb.Error):  # such as that of a view over another file, which stays as it was
                con.sql(f"FROM warehouse.{identifier(view.schema)}.{identifier(view.name)}")


def define(con: Connection, entry: Entry) -> None:
    if entry.is_internal:
        con.execute(f"CREATE SCHEMA IF NOT EXISTS {INTERNAL}")
    if entry.kind == "macro":
        con.execute(entry.sql.replace("CREATE", "CREATE OR REPLACE", 1))
        comment(con, "MACRO TABLE" if " AS TABLE\n" in entry.sql else "MACRO", entry)
    else:
        con.execute(f"CREATE OR REPLACE VIEW {entry.full_name} AS {entry.sql}")
        comment(con, "VIEW", entry)


def comment(con: Connection, kind: str, entry: Entry) -> None:
    con.execute(f"COMMENT ON {kind} {entry.full_name} IS {literal(entry.description)}")


def comment_columns(con: Connection) -> None:
    """Describe the columns of attnwh's relations, as the database has recorded them: a query would bind each again."""
    query = """
        SELECT lower(schema_name), table_name, column_name FROM duckdb_columns()
        WHERE database_name = current_database()"""
    for schema, name, column in con.execute(query).fetchall():
        entry = entries().get(name)
        if entry and entry.kind != "macro" and entry.schema == schema:
            con.execute(
                f"COMMENT ON COLUMN {entry.full_name}.{identifier(column)} IS {literal(entry.describe(column))}"
            )


@cache
def stamp() -> str:
    """What a catalog with this attnwh's views is marked with."""
    return f"{FORMAT}-{hashlib.sha256(repr((entries(), GLOSSARY, kept.VIEWS)).encode()).hexdigest()[:16]}"


def _home(folder: Folder) -> str:
    """The folder as the views' globs spell it."""
    return glob.escape(folder.path.as_posix())


def _view_names() -> set[str]:
    return {entry.name for entry in public_entries().values() if entry.kind != "macro"}


def _own(contents: Contents) -> set[Definition]:
    return {each for each in contents.definitions if is_own(each)} | set(contents.named(FOLDER_MACRO))


def _shadowing(contents: Contents) -> str:
    shadows = list(dict.fromkeys(map(str, contents.shadows())))
    callers = [each for each in dict.fromkeys(map(str, _shadows_and_callers(contents))) if each not in shadows]
    text = f"{' and '.join(shadows)} {'takes' if len(shadows) == 1 else 'take'} the place of DuckDB's own"
    return f"{text}, for {' and '.join(callers)} too" if callers else text


def _alteration(con: Connection, contents: Contents) -> str | None:
    """How attnwh's own definitions have been made unsafe, if they have."""
    if contents.named(FOLDER_MACRO) and _marked_home(contents) is None:
        return "the macro 'attnwh_folder' has been altered"
    unsafe = unsafe_own_definition(con, contents, standalone=False)
    return unsafe and f"one of attnwh's definitions has been altered: {unsafe}"


def _misplacement(contents: Contents, folder: Folder) -> str | None:
    return None if _marked_home(contents) == _home(folder) else MOVED


def _staleness(contents: Contents) -> str | None:
    if _body(contents, STAMP_MACRO) != literal(stamp()):
        return OUTDATED
    return None if {each.key for each in _own(contents)} >= own_keys() else LOST


def _folder_sql(home: str) -> str:
    return f"coalesce(nullif(current_setting('file_search_path'), ''), {literal(home)})"


def _marked_home(contents: Contents) -> str | None:
    """The folder that `attnwh_folder` names, if that macro is as `mark` writes it."""
    body = _body(contents, FOLDER_MACRO)
    opening = str(duckdb.SQLExpression(_folder_sql(""))).removesuffix("'')")  # as DuckDB prints it
    match = re.fullmatch(rf"{re.escape(opening)}'((?:[^']|'')*)'\)", body or "")
    return match[1].replace("''", "'") if match else None


def _body(contents: Contents, key: Key) -> str | None:
    """The text of a macro without parameters. It is read and never called, since it might do anything."""
    match contents.named(key):
        case [Definition(parameters=(), sql=body)]:
            return body
    return None
