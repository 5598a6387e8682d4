"""Changing a catalog file. Even a reader locks it against writers, so a copy is edited and then replaces it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb

from attnwh.queries.catalog.building import blank
from attnwh.queries.catalog.connections import Connection, attach, connect, detach, has_log, inspecting, own_files
from attnwh.queries.safety.confinement import confine
from attnwh.schema.folder import Folder
from attnwh.support import files
from attnwh.support.files import Busy

FileStates = dict[Path, tuple[int, int, int]]  # the inode, size and modification time of a catalog and its logs


@contextmanager
def editing(con: Connection, folder: Folder) -> Iterator[None]:
    """Attach a writable copy of the catalog, which replaces the catalog if the block succeeds.

    A process loses its lock on a file whenever it closes any descriptor of that file, as copying and detaching do.
    So the lock is taken after those steps. Another thread can still release it, so it is taken again at the end. If
    another program has changed the catalog by then, the edit fails and the catalog is left as it is.
    """
    with folder.lock("catalog"), tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.duckdb")  # not beside the catalog: DuckDB cannot write to a path with a `?`
        before = _file_states(folder.catalog)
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


def copy_to(catalog: Path, to: Path) -> None:
    """Copy a catalog, and merge the changes from its write-ahead log into the copy."""
    with inspecting(catalog):
        for source, target in zip(own_files(catalog), own_files(to), strict=True):
            if source.exists():
                shutil.copyfile(source, target)
    if has_log(to):
        with connect() as con:
            confine(con, files=own_files(to))
            attach(con, to, write=True)
            con.execute("CHECKPOINT warehouse")


def _replace(catalog: Path, copy: Path, before: FileStates) -> None:
    with _without_writers(catalog, before):
        with files.replacing(catalog) as temporary:
            shutil.copyfile(copy, temporary)
        # The copy has the changes of the old logs. A log that has appeared since then belongs to the new file.
        for log in before.keys() - {catalog}:
            log.unlink(missing_ok=True)


@contextmanager
def _without_writers(catalog: Path, before: FileStates) -> Iterator[None]:
    """Lock the catalog against writers, and fail if it has changed since `before`."""
    with inspecting(catalog) if catalog.exists() else nullcontext():
        if _file_states(catalog) != before:
            raise Busy(f"Another program changed {catalog} meanwhile, so attnwh's change was not stored. Repeat it.")
        yield


def _file_states(catalog: Path) -> FileStates:
    states = {}
    for path in own_files(catalog):
        with suppress(FileNotFoundError):
            status = path.stat()
            states[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return states
