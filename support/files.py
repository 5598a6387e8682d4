"""File operations that either happen whole or not at all."""

import ctypes
import hashlib
import json
import mimetypes
import os
import shutil
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from attnwh.support.messages import AttnwhError

# Endings that say what a file is, besides those that Python knows.
DATA_ENDINGS = (
    ".arrow .db .docx .duckdb .feather .jsonl .md .ndjson .npy .npz .ods .parquet .pkl .pptx .pq .sqlite .tab .webp "
    ".xlsx .yaml .yml .zst"
)


def ending(path: str | os.PathLike[str], allowed: Collection[str], remedy: str) -> str:
    """The ending of a file that is to be written. One that promises a type which is not `allowed` is refused."""
    found, table = Path(path).suffix.lower(), mimetypes.MimeTypes()
    known = {*table.types_map[True], *table.types_map[False], *table.encodings_map, *DATA_ENDINGS.split()}
    if found in known and found not in allowed:
        raise AttnwhError(f"{path} would not be a {found} file. {remedy}")
    return found


def unique_id() -> str:
    return uuid.uuid4().hex[:16]


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Give a temporary path to write to. It becomes `path`, flushed to disk, if the block succeeds."""
    temporary = (scratch or path.parent) / f".{unique_id()}.tmp"
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def publish(new: Path, target: Path, aside: Path) -> None:
    """Put the folder `new` in the place of `target`, in one step if the file system can.

    What stood there is left for the caller to delete: at `new`, or else, after two renames, at `aside`.
    """
    if not target.exists():
        new.rename(target)
    elif not exchange(new, target):
        target.rename(aside)
        new.rename(target)


def exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step. False if this system or file system cannot."""
    if sys.platform == "win32":
        return False
    libc, here, swap = ctypes.CDLL(None), -100, 2  # AT_FDCWD; RENAME_EXCHANGE and RENAME_SWAP
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(here, os.fsencode(a), here, os.fsencode(b), swap) == 0)
    if hasattr(libc, "renamex_np"):
        return bool(libc.renamex_np(os.fsencode(a), os.fsencode(b), swap) == 0)
    return False


class Busy(AttnwhError):
    """Another process holds a lock."""


@contextmanager
def lock(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold a lock that ends with this process. Wait for it or, given a `busy` message, raise that."""
    try:
        held = filelock.FileLock(path).acquire(blocking=busy is None)
    except filelock.Timeout:
        raise Busy(busy) from None
    with held:
        yield
