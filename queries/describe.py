"""What a warehouse says of itself: its runs, and its relations with their columns."""

import re
import tempfile
import textwrap
from collections import defaultdict
from functools import cache
from pathlib import Path

from rich.filesize import decimal

from attnwh.queries import catalog
from attnwh.queries.damage import unmet
from attnwh.queries.library import Entry, entries, entry, uses
from attnwh.queries.session import Session, Stream
from attnwh.schema import Folder, dependencies, staging
from attnwh.support import files, note

KINDS = {"table": "Stored tables", "view": "Views", "macro": "Macros"}
WIDTH = 110
RUNS = """
    SELECT run, model, corpus, sequences, skipped, layers, heads, stored,
        MAP($1::VARCHAR[], $2::VARCHAR[])[run] AS size, concat_ws('; ',
        CASE WHEN list_contains($3::VARCHAR[], run) THEN 'DAMAGED' END,
        CASE WHEN stack != 'encoder' THEN '--stack ' || stack END,
        CASE WHEN kind != 'raw' THEN kind || ' attention' END,
        CASE WHEN sources != 'all' THEN 'only the rows of ' || sources END,
        CASE WHEN annotator = 'none' THEN '--annotator none: no rows in the part-of-speech and dependency views' END,
        CASE WHEN level = 'token' THEN '--level token: no rows in the dependency views' END,
        MAP($1::VARCHAR[], $5::VARCHAR[])[run] || ': only the sequences before an --append'
    ) AS notes
    FROM (  -- with the columns that 1.0 did not export
        FROM runs WHERE {}
        UNION ALL BY NAME SELECT unnest($4::VARCHAR[]) AS run, NULL::VARCHAR AS sources, NULL::VARCHAR AS stack
    )
    ORDER BY run
"""


def runs(session: Session) -> Stream:
    folder = session.folder
    for key in sorted(path.name for path in folder.staging.glob(staging.run_key("*"))):
        locked = folder.is_locked(key)  # first, since this waits a moment, in which the writer may finish
        if plan := staging.unfinished(folder, key):
            state = "being written" if locked or folder.is_locked(key) else "unfinished: repeat its ingest, or drop it"
            name = plan["target"].removeprefix("run=")
            if name in folder.run_names():  # and is whole
                name, state = f"An --append or --replace of {name}", state.replace("drop it", "run `attnwh repair`")
            note(f"{name} is {state}.")
    query, names = RUNS.format(session.sound_rows()), folder.run_names()
    for damage in session.damage:
        note(str(damage))
    for line in [*unmet.missing_runs(folder), *unmet.unchecked_spans(folder)] if names else []:
        note(line)
    sizes = [decimal(files.size(folder.run_path(name))) for name in names]
    rowless = [each.run for each in session.damage if not each.spares_row]
    partial = _before_append(folder)
    damaged = [each.run for each in session.damage]
    return session.stream(query, [names, sizes, damaged, rowless, [partial.get(name) for name in names]])


def _before_append(folder: Folder) -> dict[str, str]:
    """By run, the analyses that do not cover what has been appended since."""
    analyses = defaultdict(set)
    for result, _, _ in dependencies.before_append(folder.path):
        analyses[result.run_name].add(result.home.name.partition(".")[0])
    return {run: ", ".join(sorted(names)) for run, names in analyses.items()}


def everything() -> str:
    """Each relation and macro, with the first sentence of its description."""
    sections = []
    for kind, title in KINDS.items():
        rows = [(e.name, re.split(r"(?<=\.) ", e.description)[0]) for e in entries().values() if e.kind == kind]
        sections.append(f"{title}\n{_aligned(sorted(rows))}")
    return "\n\n".join([*sections, "`attnwh describe NAME` shows the columns."])


def one(name: str) -> str:
    found = entry(name.lower())
    own = columns(found)
    width = max((len(column) for column, _, _ in own), default=0)
    rows = [(f"{column:{width}}  {kind}", text) for column, kind, text in own]
    return f"{found.signature}\n{textwrap.fill(found.description, WIDTH)}\n\n{_aligned(rows)}".rstrip()


def columns(found: Entry) -> list[tuple[str, str, str]]:
    """Each column's name, type and description."""
    return [(column, kind, found.describe(column)) for column, kind in _types(found)]


def _types(found: Entry) -> list[tuple[str, str]]:
    if not found.example:
        return []
    for name in entries().keys() & re.findall(r"\w+", found.example):  # itself, and any relation that it is given
        _define(name)
    query = _empty()[0].sql(f"FROM {found.example}")
    return list(zip(query.columns, map(str, query.types), strict=True))


@cache
def _define(name: str) -> None:
    for other in sorted(uses(entries()[name].sql) & entries().keys() - {name}):
        _define(other)
    catalog.define(_empty()[0], entries()[name])


@cache
def _empty() -> tuple[catalog.Connection, tempfile.TemporaryDirectory[str]]:
    """A warehouse without runs, so that `describe` needs no ingest. It gets only the views that are asked about."""
    con, scratch = catalog.connect(), tempfile.TemporaryDirectory()
    (folder := Folder(Path(scratch.name, "empty.duckdb"))).create()
    catalog.mark(con, folder)
    return con, scratch


def _aligned(rows: list[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0) + 4
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width)
        for name, text in rows
    )
