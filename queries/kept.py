"""Keeping the rows of the slow standard views with a large run, so that asking for them is a look-up.

In a catalog, such a view gives the kept rows of the runs that have some, and computes those of the others. Rows are
kept with a digest of the SQL that made them, so a release that corrects a formula does not show the old figures.
"""

import hashlib
from dataclasses import replace
from functools import cache

from attnwh.queries.library import Entry, entries, needs
from attnwh.schema.results import KEPT_ROWS

TEXT, PLACE, COUNT = "VARCHAR", "INTEGER", "BIGINT"
TYPES = dict.fromkeys(("special", "upos", "rule", "relation", "relation_level"), TEXT)
TYPES |= dict.fromkeys(("layer", "head", "delta", "reach", "seq", "idx"), PLACE)
TYPES |= dict.fromkeys(("sequences", "n", "hits", "odd_n", "odd_hits"), COUNT)
# Each view's columns after `run`. One that is not in TYPES is a DOUBLE.
VIEWS = {
    "even_columns": "reach seq idx received",
    "special_attention": "layer head special attention sequences stderr uniform df",
    "pos_attention": "layer head upos share lift sequences stderr uniform df",
    "pos_probe": "layer head rule upos accuracy sequences stderr base_rate df",
    "dependency_probe": "layer head rule relation relation_level n hits accuracy sequences stderr reachable odd_n "
    "odd_hits df",
}
DRIVERS = ("words", "alignments")  # a view that is given no rows of these has nothing to join `focus` to


def packed(view: str) -> str:
    """A query for a view's rows of a run, as `kept_rows` holds them."""
    texts, numbers = (", ".join(columns) for columns in _lists(view).values())
    return (
        f"SELECT '{_label(view)}' AS view, [{texts}]::VARCHAR[] AS texts, [{numbers}]::DOUBLE[] AS numbers "
        f"FROM ({entries()[view].sql}\n) WHERE run = ?"
    )


def with_kept_rows(entry: Entry) -> Entry:
    if (view := entry.name) not in VIEWS:
        return entry
    places = {column: f"{name}[{n}]" for name, own in _lists(view).items() for n, column in enumerate(own, 1)}
    select = ", ".join(f"{places[c]}::{TYPES.get(c, 'DOUBLE')} AS {c}" for c in VIEWS[view].split())
    kept = f"FROM {KEPT_ROWS.name} WHERE view = '{_label(view)}'"
    unkept = f"LEFT JOIN (SELECT DISTINCT run, true AS is_kept {kept}) USING (run) WHERE is_kept IS NULL"
    # A view does not see its caller's CTEs, so each that rests on the drivers is written out as one.
    own = {name: f"SELECT own.* FROM main.{name} AS own {unkept}" for name in DRIVERS}
    own |= {e.name: e.sql for e in _under(entry) if e.kind == "view" and {*DRIVERS} & needs(e.name)}
    ctes = ", ".join(f"{name} AS NOT MATERIALIZED ({sql}\n)" for name, sql in own.items())
    return replace(entry, sql=f"SELECT run, {select} {kept}\nUNION ALL\nFROM (WITH {ctes} FROM ({entry.sql}\n))")


def _lists(view: str) -> dict[str, list[str]]:
    columns = VIEWS[view].split()
    return {
        "texts": [c for c in columns if TYPES.get(c) == TEXT],
        "numbers": [c for c in columns if TYPES.get(c) != TEXT],
    }


def _under(entry: Entry) -> list[Entry]:
    return [each for name, each in entries().items() if name in needs(entry.name) - VIEWS.keys()]


@cache
def _label(view: str) -> str:
    sql = [VIEWS[view], *(e.sql for name, e in entries().items() if name in {view, *needs(view)} and e.kind != "table")]
    return f"{view}.{hashlib.sha256(repr(sql).encode()).hexdigest()[:12]}"
