"""The SQL by which a catalog's views read kept rows.

A kept view's own SQL leaves out the runs in `internal.kept_runs`. As its file defines that macro, it has no rows, so
the view computes everything, as it must in an export. A warehouse's catalog gets the definitions below instead.
"""

import hashlib
from dataclasses import replace
from functools import cache

from attnwh.queries.library import Entry, dependencies, entries, scan_of
from attnwh.schema.results import FORMULA, KEPT_TABLES, KEPT_VIEWS


def with_kept_rows(entry: Entry) -> Entry:
    """Return an entry as a warehouse's catalog defines it. Most are unchanged."""
    if entry.name == "kept_runs":
        query = f"SELECT run, true AS is_kept FROM {scan_of(KEPT_VIEWS)} WHERE view = view_name AND {_is_current()}"
        return replace(entry, sql=f"CREATE MACRO {entry.signature} AS TABLE\n{query}")
    if entry.name in KEPT_TABLES:
        table = KEPT_TABLES[entry.name]
        columns = ", ".join(column.name for column in table.columns if column != FORMULA)
        kept = f"SELECT run, {columns} FROM {scan_of(table)} WHERE {_is_current()}"
        return replace(entry, sql=f"{entry.sql}\nUNION ALL\n{kept}")
    return entry


def _is_current() -> str:
    return f"{FORMULA.name} = '{formula()}'"


@cache
def formula() -> str:
    """Return a digest of the SQL of the kept views, and of every view and macro that they use."""
    names = set(KEPT_TABLES).union(*map(dependencies, KEPT_TABLES))
    definitions = [entries()[name].sql for name in sorted(names)]
    return hashlib.sha256(repr(definitions).encode()).hexdigest()[:12]
