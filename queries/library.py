"""Every relation and macro of the catalog: one per stored table, one per file in sql/, and `head_metrics`.

A file starts with comment lines: its description, then `-- column: description` for each column that is neither
in the glossary nor passed on from a relation that it uses. The rest is a SELECT, which becomes a view named after the
file, or a CREATE MACRO. A table macro's description shows a call: `FROM name(...)`.
"""

import graphlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from attnwh.queries.metrics import HEAD_METRICS
from attnwh.queries.stored_intervals import with_intervals
from attnwh.schema.analysis_results import HEAD_VARIABILITY
from attnwh.schema.table import Column, Table
from attnwh.schema.tables import ATTENTION, MEASURES, SEQUENCES, TABLES, WORDS
from attnwh.support import unknown

PARAMETER = re.compile(r"\$([a-z]\w*)")
GLOSSED = (HEAD_VARIABILITY, WORDS, SEQUENCES, ATTENTION)
GLOSSARY = {
    **{c.name: c.description for t in GLOSSED for c in (*t.columns, *t.partitions)},
    **{c.name: c.description for c in MEASURES},
    "delta": "dst - src.",
    "sequences": "How many sequences the figure rests on.",
    "stderr": "The standard error, clustered by document. NULL with fewer than two documents.",
    "uniform": "The same figure for a head that attends evenly to all it may see: to tokens, if it is words' share.",
    "diff": "b minus a.",
    "df": "Degrees of freedom: one less than the effective number of documents, and at least 1.",
    "ci_low": "The lower end of the 95% interval.",
    "ci_high": "The upper end of the 95% interval.",
    "p": "The two-sided p-value.",
    "p_adjusted": "p, adjusted over the heads (Benjamini-Hochberg).",
    "rule": "How a head predicts: any (`focus.top_any`), word (`top_word`) or reverse (`top_giver`).",
    "relation": "`all`, a universal relation with its subtypes counted in, or one subtype.",
    "relation_level": "all, universal or subtype. Sum within one level, so that no word counts twice.",
}
SUFFIXES = {
    "_stderr": "The standard error of `{}`, clustered by document.",
    "_uniform": "`{}` for a head that attends evenly to all it may see.",
    "_df": "The degrees of freedom of `{}`: one less than the effective number of documents that have it.",
    "_ci_low": "The lower end of the 95% interval of `{}`.",
    "_ci_high": "The upper end of the 95% interval of `{}`.",
    "_sequences": "How many sequences have `{}`.",
}


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Literal["table", "view", "macro"]
    description: str
    columns: dict[str, str]  # descriptions; for a view, only of those that the glossary lacks
    sql: str

    @property
    def signature(self) -> str:
        match = re.match(r"CREATE MACRO (\w+\(.*?\)) AS", self.sql)
        return match[1] if match else self.name

    @property
    def example(self) -> str | None:
        """What can follow FROM, or None for a macro that gives no table."""
        if self.kind != "macro":
            return self.name
        match = re.search(rf"FROM ({self.name}\(.*?\))", self.description)
        return match[1] if match else None

    def describe(self, column: str) -> str:
        if column in self.columns:
            return self.columns[column]
        for suffix, text in SUFFIXES.items():
            if column.endswith(suffix):
                return text.format(column.removesuffix(suffix))
        if column in GLOSSARY:
            return GLOSSARY[column]
        sources = [self]
        for source in sources:  # which grows, so that the nearest comes first
            used = uses(f"{source.sql} {source.example}")  # a macro passes on the columns of what it is given
            sources += [entries()[name] for name in sorted(used & entries().keys() - {source.name})]
            if column in source.columns:
                return source.columns[column]
        raise LookupError(f"{self.name}.sql must describe its column {column}.")


@cache
def entries() -> dict[str, Entry]:
    """All entries, each after those that it uses."""
    found = {table.name: _table_entry(table) for table in TABLES}
    found["head_metrics"] = _file_entry("head_metrics", HEAD_METRICS)
    for file in sorted(Path(__file__).parent.glob("sql/*/*.sql"), key=lambda file: file.name):
        found[file.stem] = _file_entry(file.stem, file.read_text(encoding="utf-8"))
    graph = {name: sorted(uses(entry.sql) & found.keys() - {name}) for name, entry in found.items()}
    return {name: found[name] for name in graphlib.TopologicalSorter(graph).static_order()}


def entry(name: str) -> Entry:
    if name not in entries():
        raise unknown("relation or macro", name, entries(), "describe")
    return entries()[name]


def literal(text: str) -> str:
    """Text as an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def written_out(sql: str, parameters: Mapping[str, object]) -> str:
    """The statement as it can be pasted into a shell."""

    def written(value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return literal(value) if isinstance(value, str) else "NULL" if value is None else str(value)

    return PARAMETER.sub(lambda match: written(parameters[match[1]]), sql)


def uses(sql: str) -> set[str]:
    # A relation that is given to a macro counts too.
    by_name = re.sub(r"(?:clustered_means\(|:= )\s*'(?:main\.)?(\w+)'", r"\g<0> FROM \1", sql)
    code = re.sub(r"--.*|'[^']*'", "", by_name)
    return {*re.findall(r"(?:FROM|JOIN) (?:main\.)?(\w+)", code), *re.findall(r"\b(\w++)\(", code)}


@cache
def needs(name: str) -> set[str]:
    """The entries that one rests on, directly or not."""
    direct = uses(entries()[name].sql) & entries().keys() - {name}
    return direct.union(*map(needs, direct))


def files_of(version: Table) -> str:
    """The SQL for the glob of a table's files."""
    return f"attnwh_folder() || '/{version.glob}'"


def _table_entry(table: Table) -> Entry:
    # Newest first: DuckDB plans joins by the statistics of a union's first branch, and an empty one misleads it.
    sql = "\nUNION ALL BY NAME\n".join(_select_version(table, version) for version in reversed(table.versions))
    sql = f"SELECT * FROM ({sql})\nQUALIFY {table.shown}" if table.shown else sql
    described = {c.name: c.description for c in (*table.partitions, *table.columns)}
    return Entry(table.name, "table", table.description, described, with_intervals(table.name, sql))


def _select_version(table: Table, version: Table) -> str:
    """All of a table's columns from the files of one version, with the declared value for each that they lack."""

    def value(column: Column) -> str:
        if column.since > version.version:
            return f"({column.before})::{column.type}"
        return f'files."{column.name}"' + "::JSON" * (column.type == "JSON")

    select = ", ".join(f'{value(c)} AS "{c.name}"' for c in (*table.partitions, *table.columns))
    types = ", ".join(f"'{c.name}': {c.type}" for c in table.partitions)
    scan = f"read_parquet({files_of(version)}, hive_partitioning = true, hive_types = {{{types}}})"
    sql = f"SELECT {select}\nFROM {scan} AS files"
    if "runs." in select:
        sql += "\nLEFT JOIN runs USING (run)"
    if table.condition:
        sql += f"\nWHERE {table.condition}"
    return sql


def _file_entry(name: str, text: str) -> Entry:
    header, sql = re.split(r"^(?!--)", text, maxsplit=1, flags=re.MULTILINE)
    prose, _, listing = re.sub(r"^-- ?", "", header, flags=re.MULTILINE).partition("\n\n")
    listed = re.findall(r"^(\w+): (.*(?:\n +.*)*)", listing, flags=re.MULTILINE)
    columns = {column: " ".join(description.split()) for column, description in listed}
    kind: Literal["view", "macro"] = "macro" if sql.startswith("CREATE MACRO") else "view"
    return Entry(name, kind, " ".join(prose.split()), columns, sql.strip())
