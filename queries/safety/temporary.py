"""DuckDB looks among temporary objects first, even inside a view. So none may have one of attnwh's names."""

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


def refuse_temporary_namesakes(con: duckdb.DuckDBPyConnection) -> None:
    """After a CREATE, take back what it made if that would stand in for one of attnwh's relations or macros."""
    for kind, name in con.execute(TEMPORARY).fetchall():
        own = public_entries().get(name.lower())
        if own and (own.kind == "macro") == kind.startswith("MACRO"):
            con.execute(f"DROP {kind} temp.main.{own.name}")
            raise AttnwhError(f"{name} is attnwh's own, and its views would read yours instead. Use another name.")
