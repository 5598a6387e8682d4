"""The text of `attnwh describe`: the list of relations, one relation with its columns, and a search of them."""

import re
import tempfile
import textwrap
from functools import cache
from pathlib import Path

from attnwh.queries import catalog
from attnwh.queries.describe.topics import by_topic
from attnwh.queries.library import Entry, entries, entry, uses
from attnwh.schema import Folder
from attnwh.support import AttnwhError

WIDTH = 110
SHOW_COLUMNS = "`attnwh describe NAME` shows a relation's columns"
INTERNAL_NOTICE = "It only serves other relations, and may change in any release."


def everything() -> str:
    """List each public relation and macro under its topic, with the first sentence of its description."""
    sections = [f"{title}\n{_aligned([_summary(each) for each in listed])}" for title, listed in by_topic().items()]
    footer = f"A name with () is a macro. {SHOW_COLUMNS}, and `--search WORD` searches them all."
    return "\n\n".join([*sections, footer])


def one(name: str) -> str:
    """Describe one relation or macro, with what it needs of a run and each of its columns."""
    found = entry(name.lower().removesuffix("()"))
    described = columns(found)
    width = max((len(column) for column, _, _ in described), default=0)
    rows = [(f"{column:{width}}  {kind}", text) for column, kind, text in described]
    paragraphs = [found.description, needs_text(found), INTERNAL_NOTICE if found.is_internal else ""]
    prose = "\n".join(textwrap.fill(paragraph, WIDTH) for paragraph in paragraphs if paragraph)
    return f"{found.signature}\n{prose}\n\n{_aligned(rows)}".rstrip()


def needs_text(found: Entry) -> str:
    """Say in sentences what a relation needs of a run. The text is empty if it serves every run."""
    needs_by_subject = {"It": found.needs} | {f"`{column}`": needs for column, needs in found.column_needs.items()}
    return " ".join(
        f"{subject} needs {'; '.join(need.summary for need in needs)}."
        for subject, needs in needs_by_subject.items()
        if needs
    )


def search(text: str) -> str:
    """List the public relations and macros that have some text in their name, description or columns."""
    wanted = _normalised(text)
    if not wanted:
        raise AttnwhError("--search is empty. Give a word, as in `attnwh describe --search induction`.")
    by_name, by_description, by_column = [], [], []
    for listed in by_topic().values():
        for each in listed:
            label, summary = _summary(each)
            matching = [column for column, _, about in columns(each) if wanted in _normalised(f"{column}\n{about}")]
            row = label, f"{summary} Matching columns: {', '.join(matching)}." if matching else summary
            if wanted in _normalised(each.name):
                by_name.append(row)
            elif wanted in _normalised(each.description):
                by_description.append(row)
            elif matching:
                by_column.append(row)
    rows = [*by_name, *by_description, *by_column]
    if not rows:
        return f"No relation, column or description has {text!r}. `attnwh describe` lists the relations by topic."
    return f"{_aligned(rows)}\n\n{SHOW_COLUMNS}."


def _normalised(text: str) -> str:
    """Return text as a search compares it, which ignores case and takes `_` and `-` for spaces."""
    return text.casefold().replace("_", " ").replace("-", " ").strip()


def _summary(found: Entry) -> tuple[str, str]:
    """Return an entry's name and the first sentence of its description, without any example of a call."""
    label = f"{found.name}()" if found.kind == "macro" else found.name
    return label, re.split(r"(?<!et al)\. |: FROM ", found.description)[0].rstrip(".") + "."


def columns(found: Entry) -> list[tuple[str, str, str]]:
    """Return each column's name, type and description."""
    if not found.example:
        return []
    query = f"FROM {found.example}"
    for name in sorted(uses(query)):
        _define(name)
    bound = _empty_warehouse()[0].sql(query)
    return [
        (column, str(kind), found.describe(column)) for column, kind in zip(bound.columns, bound.types, strict=True)
    ]


@cache
def _define(name: str) -> None:
    for other in sorted(uses(entries()[name].select)):
        _define(other)
    catalog.define(_empty_warehouse()[0], entries()[name])


@cache
def _empty_warehouse() -> tuple[catalog.Connection, tempfile.TemporaryDirectory[str]]:
    """Make a warehouse without runs, so that `describe` works before any ingest. Views are added to it on demand."""
    con, scratch = catalog.connect(), tempfile.TemporaryDirectory()
    folder = Folder(Path(scratch.name, "empty.duckdb"))
    folder.create()
    catalog.mark(con, folder)
    return con, scratch


def _aligned(rows: list[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0) + 4
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width)
        for name, text in rows
    )
