"""Rewriting a query so that it means the same to every client and caller. DuckDB parses and prints it.

DuckDB 1.4 loses the CTEs of a table macro that 1.5 stored, so they are written out as subqueries. And a caller's CTE
takes the place of a table of the same name inside a macro, unless the macro names the table with its schema.
"""

import json
from collections.abc import Callable, Collection
from typing import Any

import duckdb

from attnwh.queries.library import entries

Connection = duckdb.DuckDBPyConnection
Node = dict[str, Any]


def without_ctes(con: Connection, query: str) -> str:
    """The body of a table macro, as the catalog stores it."""
    return _printed(con, macro_tree(con, query))


def macro_tree(con: Connection, query: str) -> Any:
    """A macro's body with its CTEs written out, and every table named with its schema."""
    # `clustered_means` is given a CTE by name, which will be gone, so its calls are written out first.
    tree = _with_calls_written_out(con, parsed(con, query), ["clustered_means"])
    return _changed(_with_ctes_written_out(tree, {}), _in_main_schema)


def written_out(con: Connection, query: str) -> str:
    """A query without CTEs or calls of table macros, so that CTEs put before it stand in for all that it reads."""
    macros = [name for name, entry in entries().items() if " AS TABLE\n" in entry.sql]
    return _printed(con, _with_ctes_written_out(_with_calls_written_out(con, parsed(con, query), macros), {}))


def parsed(con: Connection, query: str) -> Any:
    ((tree,),) = con.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    return json.loads(tree)


def _printed(con: Connection, tree: Any) -> str:
    return str(con.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0])


def _changed(node: Any, change: Callable[[Node], Node]) -> Any:
    """A copy of a tree with `change` applied to each node, after its children."""
    if isinstance(node, list):
        return [_changed(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    return change({key: _changed(value, change) for key, value in node.items()})


def _in_main_schema(node: Node) -> Node:
    return node | {"schema_name": "main"} if node.get("type") == "BASE_TABLE" else node


def _with_ctes_written_out(node: Any, ctes: dict[str, Any]) -> Any:
    """A copy of a tree, in which each table that names one of the `ctes` in scope is that CTE's query."""
    if isinstance(node, list):
        return [_with_ctes_written_out(item, ctes) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("type") == "BASE_TABLE" and not node["schema_name"] and (name := node["table_name"]) in ctes:
        return {"type": "SUBQUERY", "alias": node["alias"] or name, "sample": node["sample"], **ctes[name]}
    if "cte_map" in node:
        for cte in node["cte_map"]["map"]:
            query = _with_ctes_written_out(cte["value"]["query"], ctes)
            ctes = ctes | {cte["key"]: {"subquery": query, "column_name_alias": cte["value"]["aliases"]}}
        node = node | {"cte_map": {"map": []}}
    return {key: _with_ctes_written_out(value, ctes) for key, value in node.items()}


def _with_calls_written_out(con: Connection, tree: Any, macros: Collection[str]) -> Any:
    """A copy of a tree, in which each call of one of the table `macros` is that macro's body."""

    def write_out(node: Node) -> Node:
        if node.get("type") != "TABLE_FUNCTION" or node["function"]["function_name"] not in macros:
            return node
        entry = entries()[node["function"]["function_name"]]
        body = _with_ctes_written_out(parsed(con, entry.sql.partition(" AS TABLE\n")[2]), {})
        body = _with_arguments(body, _arguments(con, entry.signature, node["function"]["children"]))
        (query,) = _with_calls_written_out(con, body, macros)["statements"]
        return {"type": "SUBQUERY", "alias": node["alias"], "sample": None, "subquery": query, "column_name_alias": []}

    return _changed(tree, write_out)


def _arguments(con: Connection, signature: str, given: list[Node]) -> dict[str, Node]:
    """The expression for each of a macro's parameters in one call. One that is given by name has that as its alias."""
    (call,) = parsed(con, f"SELECT {signature}")["statements"][0]["node"]["select_list"]
    required = [parameter["column_names"][0] for parameter in call["children"] if not parameter["alias"]]
    by_place = dict(zip(required, [argument for argument in given if not argument["alias"]], strict=True))
    by_name = {argument["alias"]: argument for argument in [*call["children"], *given] if argument["alias"]}
    return by_place | by_name


def _with_arguments(body: Any, arguments: dict[str, Node]) -> Any:
    """A macro's body with its parameters filled in, and `query_table('name')` as the plain table."""

    def fill_in(node: Node) -> Node:
        if node.get("type") == "COLUMN_REF" and (name := ".".join(node["column_names"])) in arguments:
            return arguments[name] | {"alias": node["alias"]}
        if node.get("type") == "TABLE_FUNCTION" and node["function"]["function_name"] == "query_table":
            schema, _, table = node["function"]["children"][0]["value"]["value"].rpartition(".")
            unnamed: Node = {
                "alias": "",
                "sample": None,
                "at_clause": None,
                "catalog_name": "",
                "column_name_alias": [],
            }
            return unnamed | {"type": "BASE_TABLE", "schema_name": schema, "table_name": table}
        return node

    return _changed(body, fill_in)
