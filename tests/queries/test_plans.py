"""A join holds one of its sides in memory. That must never be the rows of `attention` or `focus`."""

import json

import pytest
from helpers import tuples

from attnwh.queries.library import entries


def streams_large_rows(node):
    """Whether a part of a plan gives a row for each head and position, or more."""
    if "PARQUET" in node["name"]:
        columns = set(node["extra_info"].get("Projections", []))
        return {"head", "seq"} <= columns and bool(columns & {"idx", "src", "weight"})
    return "GROUP_BY" not in node["name"] and any(map(streams_large_rows, node["children"]))


def holding_joins(node):
    if node["name"] == "HASH_JOIN" and streams_large_rows(node["children"][1]):
        yield node["extra_info"]["Conditions"]
    for child in node["children"]:
        yield from holding_joins(child)


@pytest.mark.parametrize("where", ["true", "run = 'bert'"])
def test_no_view_holds_a_large_table(shared, where):
    found = {}
    for name, entry in entries().items():
        if entry.example and (entry.kind == "view" or where == "true"):
            ((_, plan),) = tuples(shared, f"EXPLAIN (FORMAT json) FROM {entry.example} WHERE {where}")
            found[name] = list(holding_joins(json.loads(plan)[0]))
    assert {"token_attention", "edges"} < found.keys()
    assert {name: joins for name, joins in found.items() if joins} == {}
