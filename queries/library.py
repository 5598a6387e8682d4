"""The catalog's relations and macros: one for each stored table and each file in sql/, `head_metrics` and `left_out`.

A file starts with comment lines. First comes its description. After an empty comment line come, in any order:

    -- @needs all_rows, one_text      what it needs of a run: see needs/declared.py
    -- @needs one_text for distance   what only some of its columns need
    -- column: description            for a column that is not in the glossary, nor passed on from a relation it reads

The rest is either a SELECT, which becomes a view named after the file, or a CREATE MACRO. A table macro's description
shows a call: `FROM name(...)`. The files below sql/internal/ go into the schema `internal`.
"""

import graphlib
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import duckdb
from more_itertools import collapse

from attnwh.queries import syntax
from attnwh.queries.metrics import HEAD_METRICS
from attnwh.queries.needs import declared
from attnwh.queries.needs.declared import RunNeed
from attnwh.queries.stored_intervals import ESTIMATES, INTERVAL_ENDS, with_intervals
from attnwh.schema import older_formats
from attnwh.schema.results.analyses import HEAD_VARIABILITY
from attnwh.schema.table import Column, Table
from attnwh.schema.tables import ATTENTION, MEASURES, SEQUENCES, TABLES, WORDS
from attnwh.support import unknown

INTERNAL = "internal"  # the schema of the relations and macros that only serve others, and may change in any release
SQL_FOLDER = Path(__file__).with_name("sql")
GLOSSARY_TABLES = (HEAD_VARIABILITY, WORDS, SEQUENCES, ATTENTION)
# The descriptions of columns that mean the same in most relations.
GLOSSARY = {
    **{c.name: c.description for table in GLOSSARY_TABLES for c in (*table.columns, *table.partitions)},
    **{c.name: c.description for c in MEASURES},
    "delta": "The offset from the attending position to the attended one: dst - src.",
    "sequences": "How many sequences the value is computed from.",
    "stderr": "The standard error, clustered by document. NULL with fewer than two documents.",
    "uniform": "The baseline: the value for a head that attends evenly to all it may see. For the attention that words "
    "or spans receive, it attends evenly to tokens, so a word of two tokens gets twice as much.",
    "diff": "The difference: b minus a.",
    "df": "Degrees of freedom: one less than the effective number of documents, and at least 1.",
    "ci_low": "The lower end of the 95% interval.",
    "ci_high": "The upper end of the 95% interval.",
    "p": "The two-sided p-value.",
    "p_adjusted": "The p-value adjusted for testing every head (Benjamini-Hochberg).",
    "rule": "How a head predicts a word's parent. any: the position it attends to most. word: the other word it "
    "attends to most. reverse: the other word that attends to it most.",
    "relation": "The dependency relation: `all`, a universal relation including its subtypes, or one subtype.",
    "relation_level": "Which kind of name `relation` is: all, universal or subtype. A word counts once at each level, "
    "so add up rows only within one level.",
}
SUFFIXES = {
    "_stderr": "The standard error of `{}`, clustered by document.",
    "_uniform": "The baseline of `{}`: its value for a head that attends evenly to all it may see.",
    "_df": "The degrees of freedom of `{}`: one less than the effective number of documents that have it.",
    "_ci_low": "The lower end of the 95% interval of `{}`.",
    "_ci_high": "The upper end of the 95% interval of `{}`.",
    "_sequences": "How many sequences have `{}`.",
}
# The view `sequences`, given its stored rows. The attached columns go after the corpus's fields, which stay as written.
WITH_ATTACHED_COLUMNS = """\
SELECT stored.* REPLACE (
    coalesce(
        if(meta::VARCHAR = '{{}}', '{{', (meta::VARCHAR)[:-2] || ', ') || attached.fields || '}}', meta::VARCHAR
    )::JSON AS meta
)
FROM ({}) AS stored
LEFT JOIN (
    SELECT run, seq, string_agg(to_json(name) || ': ' || value, ', ' ORDER BY name) AS fields
    FROM main.sequence_values
    GROUP BY run, seq
) AS attached USING (run, seq)"""


@dataclass(frozen=True)
class Entry:
    """One relation or macro of the catalog."""

    name: str
    kind: Literal["table", "view", "macro"]
    description: str
    columns: dict[str, str]  # descriptions; for a view, only of the columns that the glossary lacks
    sql: str
    schema: str = "main"
    needs: tuple[RunNeed, ...] = ()
    column_needs: dict[str, tuple[RunNeed, ...]] = field(default_factory=dict)  # a column is NULL without them

    @property
    def is_internal(self) -> bool:
        return self.schema == INTERNAL

    @property
    def is_table_macro(self) -> bool:
        return self.kind == "macro" and " AS TABLE\n" in self.sql

    @property
    def full_name(self) -> str:
        """The name to write in a query."""
        return f"{INTERNAL}.{self.name}" if self.is_internal else self.name

    @property
    def signature(self) -> str:
        match = re.match(r"CREATE MACRO ([\w.]+\(.*?\)) AS", self.sql)
        return match[1] if match else self.full_name

    @property
    def parameters(self) -> list[str]:
        return re.findall(r"[(,]\s*(\w+)", self.signature)

    @property
    def example(self) -> str | None:
        """What can follow FROM, or None for a macro that gives no table."""
        if self.kind != "macro":
            return self.full_name
        match = re.search(rf"FROM ({self.full_name}\(.*?\))", self.description)
        return match[1] if match else None

    @property
    def select(self) -> str:
        """The definition as one SELECT, which DuckDB's parser can read."""
        if self.kind != "macro":
            return self.sql
        body = self.sql.removeprefix(f"CREATE MACRO {self.signature} AS")
        return body.removeprefix(" TABLE\n") if self.is_table_macro else f"SELECT {body}"

    @property
    def refusing_needs(self) -> tuple[RunNeed, ...]:
        """The needs without which a call raises an error. A table or view only lacks the run's rows."""
        return declared.required_among(self.needs) if self.kind == "macro" else ()

    @property
    def listed_needs(self) -> list[RunNeed]:
        """The needs for which `left_out` lists this relation."""
        return [] if self.is_internal else [need for need in self.needs if need not in self.refusing_needs]

    def argument(self, call: syntax.Reference, parameter: str) -> Any:
        """Return the constant that a call of this macro gives for a parameter, if it gives one."""
        if parameter not in self.parameters:
            return None
        return call.arguments.get(parameter, call.arguments.get(self.parameters.index(parameter)))

    def describe(self, column: str) -> str:
        if column in self.columns:
            return self.columns[column]
        for suffix, text in SUFFIXES.items():
            if column.endswith(suffix):
                return text.format(column.removesuffix(suffix))
        if column in GLOSSARY:
            return GLOSSARY[column]
        nearest_first = [self]
        for other in nearest_first:  # the list grows during the loop
            if column in other.columns:
                return other.columns[column]
            # A macro passes on the columns of the relation that it is given, and its example names one.
            given = uses(f"FROM {other.example}") if other.example else set()
            used = [entries()[name] for name in sorted(uses(other.select) | given)]
            nearest_first += [each for each in used if each not in nearest_first]
        raise LookupError(f"{self.name}.sql must describe its column {column}.")


@cache
def entries() -> dict[str, Entry]:
    """Return every entry by its name. No SQL is parsed for this, because every command needs it."""
    found = {table.name: _table_entry(table) for table in TABLES}
    found["head_metrics"] = _file_entry("head_metrics", HEAD_METRICS)
    for file in sorted(SQL_FOLDER.rglob("*.sql"), key=lambda file: file.name):
        schema = INTERNAL if file.is_relative_to(SQL_FOLDER / INTERNAL) else "main"
        found[file.stem] = replace(_file_entry(file.stem, file.read_text(encoding="utf-8")), schema=schema)
    needs = {name: each.listed_needs for name, each in found.items()}
    found["left_out"] = _file_entry("left_out", declared.left_out_definition(needs))
    return found


def public_entries() -> dict[str, Entry]:
    return {name: each for name, each in entries().items() if not each.is_internal}


def in_dependency_order() -> list[Entry]:
    """Return every entry, each after those that it uses."""
    graph = {name: sorted(uses(each.select)) for name, each in entries().items()}
    return [entries()[name] for name in graphlib.TopologicalSorter(graph).static_order()]


def entry(name: str) -> Entry:
    found = entries().get(name.removeprefix(f"{INTERNAL}."))
    if found is None:
        raise unknown("relation or macro", name, public_entries(), "describe")
    return found


@cache
def uses(select: str) -> frozenset[str]:
    """Return the names of the entries that a query reads or calls directly, or gives to a macro."""
    with _parser().cursor() as con:  # a cursor of its own, because another thread may be parsing too
        usage = syntax.analyse(con, select)
    names = {reference.name for reference in all_references(usage)} | {name for _, name in usage.functions}
    return frozenset(names & entries().keys())


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(":memory:", config={"threads": 1})


def all_references(usage: syntax.Usage) -> list[syntax.Reference]:
    """Return what a query reads, followed by the relations that it names in the arguments of table functions."""
    return usage.references + [each for call in usage.references for each in relations_passed_to(call)]


def relations_passed_to(call: syntax.Reference) -> list[syntax.Reference]:
    """Return the relations that a call names in a string, as in head_means('focus', ...) or query_table('focus')."""
    if call.name in entries():
        arguments = [entries()[call.name].argument(call, "relation")]
    else:  # any argument of another table function may be a name, or a list of names
        arguments = list(collapse(call.arguments.values()))
    names = [argument.lower().rpartition(".") for argument in arguments if isinstance(argument, str)]
    return [syntax.Reference(name, schema, call.filters) for schema, _, name in names]


@cache
def dependencies(name: str) -> set[str]:
    """Return the names of the entries that an entry uses, directly or not."""
    direct = set(uses(entries()[name].select))
    return direct.union(*map(dependencies, direct))


def scan_of(version: Table) -> str:
    """Return the SQL that reads the files of one version of a table, through a macro that a session can replace."""
    return f"main.attnwh_scan('/{version.glob}', {partition_types(version)})"


def partition_types(table: Table) -> str:
    """Return the types of the columns that are folder names, as `read_parquet` takes them."""
    types = ", ".join(f"'{column.name}': {column.type}" for column in table.partitions)
    return "{" + types + "}"


def _table_entry(table: Table) -> Entry:
    versions = older_formats.versions_of(table)
    # Newest first: DuckDB plans joins by the statistics of a union's first branch, and an empty one misleads it.
    sql = "\nUNION ALL BY NAME\n".join(_select_version(table, version) for version in reversed(versions))
    sql = f"SELECT * FROM ({sql})\nQUALIFY {table.shown}" if table.shown else sql
    sql = WITH_ATTACHED_COLUMNS.format(sql) if table == SEQUENCES else sql
    described = {c.name: c.description for c in (*table.partitions, *table.columns)}
    for estimate in ESTIMATES.get(table.name, []):
        if estimate.prefix:
            described |= {estimate.prefix + end: SUFFIXES[f"_{end}"].format(estimate.value) for end in INTERVAL_ENDS}
    sql = with_intervals(table.name, sql)
    return Entry(table.name, "table", table.description, described, sql, needs=declared.named(table.needs))


def _select_version(table: Table, version: Table) -> str:
    """Select all of a table's columns from one version's files. A column they lack gets its declared value."""

    def value(column: Column) -> str:
        if column not in (*version.partitions, *version.columns):
            return older_formats.missing_value(table, column)
        return f'files."{column.name}"::JSON' if column.type == "JSON" else f'files."{column.name}"'

    select = ", ".join(f'{value(c)} AS "{c.name}"' for c in (*table.partitions, *table.columns))
    sql = f"SELECT {select}\nFROM {scan_of(version)} AS files"
    if "runs." in select:
        sql += "\nLEFT JOIN main.runs USING (run)"
    if table.condition:
        sql += f"\nWHERE {table.condition}"
    return sql


def _file_entry(name: str, text: str) -> Entry:
    header, sql = re.split(r"^(?!--)", text, maxsplit=1, flags=re.MULTILINE)
    prose, _, listing = re.sub(r"^-- ?", "", header, flags=re.MULTILINE).partition("\n\n")
    listed = re.findall(r"^(\w+): (.*(?:\n +.*)*)", listing, flags=re.MULTILINE)
    columns = {column: " ".join(description.split()) for column, description in listed}
    relation_needs: tuple[RunNeed, ...] = ()
    column_needs: dict[str, tuple[RunNeed, ...]] = {}
    for line in re.findall(r"^@needs (.*)", listing, flags=re.MULTILINE):
        names, _, for_columns = line.partition(" for ")
        if for_columns:
            column_needs |= dict.fromkeys(for_columns.split(", "), declared.named(names.split(", ")))
        else:
            relation_needs = declared.named(names.split(", "))
    kind: Literal["view", "macro"] = "macro" if sql.startswith("CREATE MACRO") else "view"
    sql = sql.replace("$document_number_in_format_1", older_formats.DOCUMENT_NUMBER_IN_FORMAT_1)
    sql = declared.fill_placeholders(sql.strip(), relation_needs)
    return Entry(name, kind, " ".join(prose.split()), columns, sql, needs=relation_needs, column_needs=column_needs)
