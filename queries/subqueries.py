"""Writing a query's CTEs out as subqueries, since DuckDB 1.4 loses the CTEs of a table macro that 1.5 stored."""

import json
import re
from typing import Any

import duckdb

from attnwh.queries.library import entries

MEANS = re.compile(r"clustered_means\('(\w+)', (\[.*?\]), (\[.*?\])\)")


def without_ctes(con: duckdb.DuckDBPyConnection, query: str) -> str:
    """The same query without CTEs. DuckDB parses it to a tree, and prints the changed tree."""
    ((tree,),) = con.execute("SELECT json_serialize_sql(?)", [MEANS.sub(_written_out, query)]).fetchall()
    changed = json.dumps(_inlined(json.loads(tree), {}))
    return str(con.execute("SELECT json_deserialize_sql(?)", [changed]).fetchall()[0][0])


def _written_out(call: re.Match[str]) -> str:
    """A call of `clustered_means` as its body, since a CTE that it is given by name will be gone."""
    relation, keys, metrics = call.groups()
    body = entries()["clustered_means"].sql.partition(" AS TABLE\n")[2].replace("query_table(relation)", relation)
    return f"({body.replace('(keys)', f'({keys})').replace('(metrics)', f'({metrics})')})"


def _inlined(node: Any, ctes: dict[str, Any]) -> Any:
    """A copy of the tree, in which each table that names one of the `ctes` in scope is that CTE's query."""
    if isinstance(node, list):
        return [_inlined(item, ctes) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("type") == "BASE_TABLE" and (name := node["table_name"]) in ctes:
        return {"type": "SUBQUERY", "alias": node["alias"] or name, "sample": node["sample"], **ctes[name]}
    if "cte_map" in node:
        for cte in node["cte_map"]["map"]:
            query = {"subquery": _inlined(cte["value"]["query"], ctes), "column_name_alias": cte["value"]["aliases"]}
            ctes = ctes | {cte["key"]: query}
        node = node | {"cte_map": {"map": []}}
    return {key: _inlined(value, ctes) for key, value in node.items()}
