"""What a warehouse says of itself: its runs, and its relations with their columns."""

import re
import tempfile
import textwrap
from functools import cache
from pathlib import Path

import pyarrow as pa
from rich.filesize import decimal

from attnwh.queries import catalog
from attnwh.queries.library import Entry, entries, entry
from attnwh.queries.session import Session
from attnwh.schema import staging
from attnwh.schema.folder import Folder
from attnwh.support import files
from attnwh.support.errors import note

KINDS = {"table": "Stored tables", "view": "Views", "macro": "Macros"}
WIDTH = 110
RUNS = """
    SELECT run, model, corpus, sequences, skipped, layers, heads, stored, NULL::VARCHAR AS size, concat_ws('; ',
        CASE WHEN kind != 'raw' THEN kind || ' attention' END,
        CASE WHEN annotator = 'none' THEN '--annotator none: no rows in the part-of-speech and dependency views' END,
        CASE WHEN level = 'token' THEN '--level token: no rows in the dependency views' END
    ) AS notes
    FROM runs
    ORDER BY run
"""


def runs(session: Session) -> pa.Table:
    table, folder = session.table(RUNS), session.folder
    for key in sorted(path.name for path in folder.staging.glob(staging.run_key("*"))):
        if plan := staging.unfinished(folder, key):
            note(f"{plan['target'].removeprefix('run=')} is unfinished: repeat its ingest, or drop it.")
    if session.standalone:
        return table
    sizes = [decimal(files.size(folder.run_path(run))) for run in table["run"].to_pylist()]
    return table.set_column(table.column_names.index("size"), "size", pa.array(sizes, pa.string()))


def types(table: pa.Table) -> list[str]:
    with catalog.connect() as con:
        return [str(kind) for kind in con.from_arrow(table).types]


def everything() -> str:
    """Each relation and macro, with the first sentence of its description."""
    sections = []
    for kind, title in KINDS.items():
        rows = [(e.name, re.split(r"(?<=\.) ", e.description)[0]) for e in entries().values() if e.kind == kind]
        sections.append(f"{title}\n{_aligned(sorted(rows))}")
    return "\n\n".join([*sections, "`attnwh describe NAME` shows the columns."])


def one(name: str) -> str:
    found = entry(name.lower())
    width = max((len(column) for column, _, _ in columns(found)), default=0)
    rows = [(f"{column:{width}}  {kind}", text) for column, kind, text in columns(found)]
    return f"{found.signature}\n{textwrap.fill(found.description, WIDTH)}\n\n{_aligned(rows)}".rstrip()


def columns(found: Entry) -> list[tuple[str, str, str]]:
    """Each column's name, type and description."""
    return [(column, kind, found.describe(column)) for column, kind in _types()[found.name]]


@cache
def _types() -> dict[str, list[tuple[str, str]]]:
    """Each relation's columns and types. They come from an empty warehouse, so `describe` needs no ingest."""
    with tempfile.TemporaryDirectory() as scratch, catalog.connect() as con:
        folder = Folder(Path(scratch, "empty.duckdb"))
        folder.create()
        catalog.build(con, folder)
        queries = {e.name: con.sql(f"FROM {e.example}") if e.example else None for e in entries().values()}
        return {
            name: list(zip(q.columns, map(str, q.types), strict=True)) if q is not None else []
            for name, q in queries.items()
        }


def _aligned(rows: list[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0) + 4
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width)
        for name, text in rows
    )
