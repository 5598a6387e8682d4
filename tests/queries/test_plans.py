"""A join holds one of its sides in memory. That must never be the rows of `attention` or `focus`."""

import json

import pytest
from helpers import add_media, add_pairs, attach_spans, tuples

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


def held(warehouse, query):
    ((_, plan),) = tuples(warehouse, f"EXPLAIN (FORMAT json) {query}")
    return list(holding_joins(json.loads(plan)[0]))


@pytest.mark.parametrize("where", ["true", "run = 'bert'"])
def test_no_view_holds_a_large_table(warehouse, tiny, media_model, where):
    for run in ("bert", "tuned"):  # as the macros' examples name them. With few heads, no table is large
        warehouse.ingest(tiny("bert", num_attention_heads=16), limit=60, run=run)
    found = {"without links": held(warehouse, f"FROM head_metrics WHERE {where}")}  # an empty table misleads DuckDB
    attach_spans(warehouse, "bert")
    add_pairs(warehouse, tiny)
    add_media(warehouse, media_model)
    for name, entry in entries().items():
        if entry.example and (entry.kind == "view" or where == "true"):
            found[name] = held(warehouse, f"FROM {entry.example} WHERE {where}")
    assert {"token_attention", "edges"} < found.keys()
    assert {name: joins for name, joins in found.items() if joins} == {}


def test_nor_does_an_inner_join_with_a_table_of_several_versions(shared):
    query = """
        SELECT label, head, avg(weight) FROM attention
        JOIN (SELECT run, seq, idx AS dst, label FROM words JOIN sequences USING (run, seq)) USING (run, seq, dst)
        WHERE run = 'bert' GROUP BY ALL"""
    assert held(shared, query) == []
