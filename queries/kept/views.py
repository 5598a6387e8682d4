"""Which views are kept, and the SQL that packs their rows and that reads them back."""

import hashlib
import re
from dataclasses import replace
from functools import cache

import duckdb

from attnwh.queries.library import Entry, entries, in_dependency_order, needs
from attnwh.queries.subqueries import written_out
from attnwh.schema.results import KEPT_ROWS

TEXT, PLACE, COUNT = "VARCHAR", "INTEGER", "BIGINT"
TYPES = dict.fromkeys(("special", "upos", "rule", "relation", "relation_level"), TEXT)
TYPES |= dict.fromkeys(("layer", "head", "reach", "seq", "idx"), PLACE)
TYPES |= dict.fromkeys(("sequences", "n", "hits", "odd_n", "odd_hits"), COUNT)
# Each view's columns after `run`. One that is not in TYPES is a DOUBLE.
VIEWS = {
    "even_columns": "reach seq idx received",
    "special_attention": "layer head special attention sequences stderr uniform df ci_low ci_high",
    "pos_attention": "layer head upos share lift sequences stderr uniform df ci_low ci_high",
    "pos_probe": "layer head rule upos accuracy sequences stderr base_rate df ci_low ci_high",
    "dependency_probe": "layer head rule relation relation_level n hits accuracy sequences stderr reachable odd_n "
    "odd_hits df ci_low ci_high",
}
DRIVERS = re.compile(
    r"FROM (?:main\.)?(words|alignments)\b"
)  # without their rows, a view has nothing to join `focus` to


def packed(view: str) -> str:
    """A query for a view's rows of a run, as `kept_rows` holds them."""
    texts, numbers = (", ".join(columns) for columns in _lists(view).values())
    return (
        f"SELECT '{_label(view)}' AS view, [{texts}]::VARCHAR[] AS texts, [{numbers}]::DOUBLE[] AS numbers "
        f"FROM ({entries()[view].sql}\n) WHERE run = ?"
    )


def with_kept_rows(con: duckdb.DuckDBPyConnection, entry: Entry) -> Entry:
    if (view := entry.name) not in VIEWS:
        return entry
    places = {column: f"{name}[{n}]" for name, own in _lists(view).items() for n, column in enumerate(own, 1)}
    select = ", ".join(f"{places[c]}::{TYPES.get(c, 'DOUBLE')} AS {c}" for c in VIEWS[view].split())
    kept = f"FROM main.{KEPT_ROWS.name} WHERE view = '{_label(view)}'"
    marks = f"(SELECT DISTINCT run, true AS is_kept {kept})"
    unkept = rf"FROM (SELECT \1.* FROM main.\1 LEFT JOIN {marks} USING (run) WHERE is_kept IS NULL) AS \1"
    # The views under it stand before it again as CTEs, without the runs that are kept. DuckDB 1.4 loses nested ones.
    under = [each for each in in_dependency_order() if each.kind == "view" and each.name in needs(view) - VIEWS.keys()]
    ctes = ", ".join(f"{e.name} AS NOT MATERIALIZED ({written_out(con, DRIVERS.sub(unkept, e.sql))})" for e in under)
    computed = f"WITH {ctes}\n{written_out(con, entry.sql)}"
    for each in under:  # a name with its schema would pass over the CTE
        computed = re.sub(rf'"?{each.schema}"?\.{each.name}\b', each.name, computed)
    return replace(entry, sql=f"{computed}\nUNION ALL\nSELECT run, {select} {kept}")


def _lists(view: str) -> dict[str, list[str]]:
    columns = VIEWS[view].split()
    return {
        "texts": [c for c in columns if TYPES.get(c) == TEXT],
        "numbers": [c for c in columns if TYPES.get(c) != TEXT],
    }


@cache
def _label(view: str) -> str:
    sql = [VIEWS[view], *(e.sql for name, e in entries().items() if name in {view, *needs(view)})]
    return f"{view}.{hashlib.sha256(repr(sql).encode()).hexdigest()[:12]}"
