"""File operations that either happen completely or not at all, and file locks."""

import ctypes
import errno
import hashlib
import json
import mimetypes
import os
import shutil
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from attnwh.support.messages import AttnwhError

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
PROVISIONAL: set[Path] = set()  # half-written files, which are removed if the process is stopped by force
# File endings that name a format, besides those in Python's table of MIME types.
DATA_ENDINGS = (
    ".arrow .db .docx .duckdb .feather .jsonl .md .ndjson .npy .npz .ods .parquet .pkl .pptx .pq .sqlite .tab .webp "
    ".xlsx .yaml .yml .zst"
)


def ending(path: str | os.PathLike[str], allowed: Collection[str], remedy: str) -> str:
    """Return the ending of an output file. Refuse an ending that names a known format but is not `allowed`."""
    found, table = Path(path).suffix.lower(), mimetypes.MimeTypes()
    known = {*table.types_map[True], *table.types_map[False], *table.encodings_map, *DATA_ENDINGS.split()}
    if found in known and found not in allowed:
        raise AttnwhError(f"{path} would not be a {found} file. {remedy}")
    return found


def raise_if_full(error: Exception) -> None:
    """Raise an `OSError` if DuckDB's error says that the disk is full, so that it is not mistaken for damage."""
    for number in FULL:
        if f": {os.strerror(number)}" in str(error):
            raise OSError(number, os.strerror(number)) from error


def unique_id() -> str:
    return uuid.uuid4().hex[:16]


@contextmanager
def provisional(path: Path) -> Iterator[Path]:
    """Remove a file or folder if the block fails or is interrupted."""
    PROVISIONAL.add(path)
    try:
        yield path
    except BaseException:
        remove(path)
        raise
    finally:
        PROVISIONAL.discard(path)


@contextmanager
def temporary_in(folder: Path) -> Iterator[Path]:
    """Give an unused hidden path in a folder, and remove whatever is at that path after the block."""
    with provisional(folder / f".{unique_id()}.tmp") as path:
        yield path
        remove(path)


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Give a temporary path to write to. It becomes `path`, flushed to disk, if the block succeeds."""
    with temporary_in(scratch or path.parent) as temporary:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)


def write_json(path: Path, value: object, scratch: Path | None = None) -> None:
    with replacing(path, scratch) as temporary:
        temporary.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise AttnwhError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def size(folder: Path) -> int:
    """Return the total size in bytes of the files in a folder and its subfolders."""
    total = 0
    for parent, _, names in os.walk(folder):
        with suppress(FileNotFoundError):  # another process is deleting it
            total += sum(Path(parent, name).stat().st_size for name in names)
    return total


def remove(path: Path) -> None:
    """Remove a file or folder, as far as that is possible. It need not exist."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def link(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`, or a copy if the file system has no hard links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)


def publish(new: Path, target: Path, aside: Path) -> None:
    """Put the folder `new` in the place of `target`, in one step if the file system can.

    The caller must delete the old folder. It ends up at `new` after a swap, or at `aside` after two renames.
    """
    if not target.exists():
        new.rename(target)
    elif not exchange(new, target):
        target.rename(aside)
        new.rename(target)


def exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step. Return False if this system or file system cannot."""
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    here = -100  # AT_FDCWD
    swap = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(here, os.fsencode(a), here, os.fsencode(b), swap) == 0)
    if hasattr(libc, "renamex_np"):
        return bool(libc.renamex_np(os.fsencode(a), os.fsencode(b), swap) == 0)
    return False


class Busy(AttnwhError):
    """Another process holds a lock."""


class NoLocks(AttnwhError, OSError):
    """A file system cannot lock. It is an OSError so that readers carry on, as they do in a read-only folder."""


@contextmanager
def lock(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold a lock, which is released even if the process dies.

    If another process holds it, wait. If a `busy` message is given, raise that as an error instead.
    """
    # A soft lock is just the existence of the file, so one that a dead process left would block for ever.
    file_lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        held = file_lock.acquire(timeout=-1 if busy is None else 0.25)  # `ls` holds one for a moment
    except filelock.Timeout:
        raise Busy(busy) from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        raise NoLocks(
            f"The file system of {path.parent} has no locks ({os.strerror(error.errno)}), so attnwh cannot write "
            "there safely. Use a folder on another disk, or mount this one with locks."
        ) from None
    with held:
        yield


def require_locks(folder: Path) -> None:
    """Refuse a folder without locks before any work is done for it. The folder need not exist yet."""
    existing = next(place for place in (folder, *folder.absolute().parents) if place.is_dir())
    if os.access(existing, os.W_OK):
        with temporary_in(existing) as path, lock(path):
            pass


def says_no_locks(error: Exception) -> bool:
    """Return whether an error from DuckDB says that the file system cannot lock. It has no error code to test."""
    return any(f": {os.strerror(number)}" in str(error) for number in NO_LOCKS)


def cache_folder() -> Path:
    """Return the folder for what attnwh keeps between commands, and can make again."""
    return Path(os.environ.get("ATTNWH_CACHE") or platformdirs.user_cache_dir("attnwh"))
