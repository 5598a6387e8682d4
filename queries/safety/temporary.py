"""Refusing a temporary object that has one of attnwh's names. DuckDB finds those first, even inside a view."""

import duckdb

from attnwh.queries.library import public_entries
from attnwh.support import AttnwhError

TEMPORARY = """
    SELECT 'TABLE', table_name FROM duckdb_tables() WHERE database_name = 'temp'
    UNION
    SELECT 'VIEW', view_name FROM duckdb_views() WHERE database_name = 'temp'
    UNION
    SELECT if(function_type = 'macro', 'MACRO', 'MACRO TABLE'), function_name
    FROM duckdb_functions() WHERE database_name = 'temp'"""


def refuse_shadowing_temporary_objects(con: duckdb.DuckDBPyConnection) -> None:
    """After a CREATE, drop the new temporary object and raise an error if it hides one of attnwh's."""
    for kind, name in con.execute(TEMPORARY).fetchall():
        own = public_entries().get(name.lower())
        if own and (own.kind == "macro") == kind.startswith("MACRO"):
            con.execute(f"DROP {kind} temp.main.{own.name}")
            raise AttnwhError(f"{name} is attnwh's own, and its views would read yours instead. Use another name.")
