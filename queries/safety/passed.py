"""Remembering which definitions have passed the audit, which would otherwise add a quarter to a short command.

The record is an empty file in the user's cache folder, named by a digest. Whatever a warehouse holds could be forged.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import duckdb
import platformdirs

from attnwh.queries.safety import audit
from attnwh.queries.safety.definitions import FOLDER_MACRO, Contents

_in_this_process: set[str] = set()  # for a user whose cache folder cannot be written


def unsafe_own_definition(con: duckdb.DuckDBPyConnection, contents: Contents, *, standalone: bool) -> str | None:
    """What is unsafe in the definitions that have attnwh's names, if anything."""
    digest = _digest(contents, standalone)
    record = Path(os.environ.get("ATTNWH_CACHE") or platformdirs.user_cache_dir("attnwh"), "audited", digest)
    with suppress(OSError):
        if digest in _in_this_process or record.exists():
            return None
    if problem := audit.Audit(con, contents, standalone=standalone).problem():
        return problem
    _in_this_process.add(digest)
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()
    return None


def _digest(contents: Contents, standalone: bool) -> str:
    """A digest of all that the audit's verdict depends on, its own rules included."""
    audited = sorted(repr(each) for each in contents.definitions if standalone or each.key != FOLDER_MACRO)
    rules = Path(audit.__file__).read_bytes(), duckdb.__version__, sorted(audit.own_keys())
    return hashlib.sha256(repr((audited, standalone, rules)).encode()).hexdigest()
