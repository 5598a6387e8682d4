"""The tables, views and macros of the attached catalog, read as text. Nothing of the catalog is run or bound.

A catalog's macro can take the place of any function that a statement calls, so these statements call none but
DuckDB's own lists, and those by their full names.
"""

import string
from dataclasses import dataclass
from typing import Literal

import duckdb

Kind = Literal["TABLE", "VIEW", "MACRO", "MACRO TABLE"]  # as DROP spells them
Namespace = Literal["relation", "function", "table function"]
Key = tuple[Namespace, str]  # what DuckDB looks a definition up by

NAMESPACES: dict[Kind, Namespace] = {
    "TABLE": "relation",
    "VIEW": "relation",
    "MACRO": "function",
    "MACRO TABLE": "table function",
}
LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
LISTING = """
    SELECT database_name, 'TABLE', schema_name, table_name, sql, NULL FROM system.main.duckdb_tables()
    UNION ALL
    SELECT database_name, 'VIEW', schema_name, view_name, sql, NULL FROM system.main.duckdb_views()
    UNION ALL
    SELECT
        database_name, CASE WHEN function_type IN ('table', 'table_macro') THEN 'MACRO TABLE' ELSE 'MACRO' END,
        schema_name, function_name, macro_definition, CASE WHEN database_name = 'warehouse' THEN parameters END
    FROM system.main.duckdb_functions() WHERE function_type != 'pragma'"""


def folded(name: str) -> str:
    """A name as DuckDB compares it, which ignores the case of ASCII letters only."""
    return name.translate(LOWER_CASE)


@dataclass(frozen=True)
class Definition:
    """A table, a view, or one overload of a macro."""

    kind: Kind
    schema: str
    name: str
    sql: str  # the CREATE statement of a table or view, and the body of a macro
    parameters: tuple[str, ...] = ()

    @property
    def key(self) -> Key:
        return NAMESPACES[self.kind], folded(self.name)


@dataclass(frozen=True)
class Contents:
    """What a catalog defines, and the names that DuckDB defines itself."""

    definitions: tuple[Definition, ...]
    built_in: frozenset[Key]

    def named(self, key: Key) -> list[Definition]:
        """What a name without a schema stands for in the catalog."""
        return [each for each in self.definitions if each.schema == "main" and each.key == key]

    def shadows(self) -> list[Definition]:
        """The views and macros that would be used in the place of DuckDB's own."""
        in_main = (each for each in self.definitions if each.schema == "main" and each.kind != "TABLE")
        return [each for each in in_main if each.key in self.built_in]


def read(con: duckdb.DuckDBPyConnection) -> Contents:
    definitions, built_in = [], set[Key]()
    for database, kind, schema, name, sql, parameters in con.execute(LISTING).fetchall():
        if database == "warehouse":
            definitions.append(Definition(kind, schema, name, sql, tuple(map(folded, parameters or ()))))
        elif database == "system" and schema != "information_schema":  # whose views are reached only by that name
            built_in.add((NAMESPACES[kind], folded(name)))
    return Contents(tuple(definitions), frozenset(built_in))
