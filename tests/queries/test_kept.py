"""The standard views of a run whose rows are kept, against the same views computed."""

import json
import os
import subprocess
import sys
from unittest.mock import patch

import pytest
from helpers import tuples, value
from polars.testing import assert_frame_equal

from attnwh import AttnwhError
from attnwh.ingest import pipeline
from attnwh.queries.kept import keeping, views
from attnwh.queries.library import entries

ABOVE = ["token_attention", "best_dependency_heads", "positions"]


def rows(warehouse, source):
    frame = warehouse.sql(f"FROM {entries()[source].full_name if source in entries() else source}").pl()
    return frame.sort([column.name for column in frame if not column.dtype.is_float()])


def assert_as_computed(warehouse):
    for view in views.VIEWS:
        assert_frame_equal(rows(warehouse, view), rows(warehouse, f"({entries()[view].sql}\n)"))


def test_kept_rows_are_the_computed_ones_beside_runs_without(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(keeping, "STEP", 7)
    warehouse.ingest(tiny("bert"), limit=20, run="plain")
    warehouse.ingest(tiny("bert"), limit=20, max_words=12, run="skips")
    warehouse.ingest(tiny("gpt2"), limit=20, from_last=3, run="few")
    before = {view: rows(warehouse, view) for view in [*views.VIEWS, *ABOVE]}
    assert value(warehouse, "SELECT count(*) FROM kept_rows") == 0
    assert warehouse.analyze.views("skips").tables == tuple(views.VIEWS)
    assert "pos_probe" not in warehouse.analyze.views("few").tables
    for view, expected in before.items():
        assert_frame_equal(rows(warehouse, view), expected)
    assert_as_computed(warehouse)
    assert warehouse.verify().runs == 3
    if client := os.environ.get("ATTNWH_OLDEST_DUCKDB"):
        script = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print([len(c.table(v)) for v in sys.argv[2:]])"
        warehouse.close()
        command = [sys.executable, "-c", script, warehouse.path, *before]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": client})
        assert json.loads(printed) == list(map(len, before.values()))


def test_a_view_reads_its_kept_rows_until_its_formula_changes(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=5)
    total = "SELECT round(sum(share), 6) FROM pos_attention"
    right, packed = value(warehouse, total), views.packed
    monkeypatch.setattr(views, "packed", lambda view: packed(view).replace("x / m AS share", "0 AS share"))
    warehouse.analyze.views("bert")
    assert value(warehouse, total) == 0 < right
    warehouse.close()
    monkeypatch.setitem(entries(), "placed_words", _with_comment(entries()["placed_words"]))
    monkeypatch.setattr(views, "_label", views._label.__wrapped__)
    monkeypatch.setattr("attnwh.queries.catalog.building.stamp", lambda: "of a later release")
    assert value(warehouse, total) == right


def _with_comment(entry):
    return type(entry)(**vars(entry) | {"sql": f"-- corrected\n{entry.sql}"})


def test_a_large_ingest_keeps_them_and_a_small_append_drops_them(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(pipeline, "FEWEST_KEPT", 1000)
    kept = "SELECT count(DISTINCT view) FROM kept_rows"
    warehouse.ingest(tiny("bert"), limit=2)
    assert value(warehouse, kept) == 0
    for limit, dropped, count in ((10, (), 5), (20, (), 5), (21, ("views of bert",), 0)):
        assert warehouse.ingest(run="bert", append=True, limit=limit).dropped == dropped
        assert value(warehouse, kept) == count
        assert tuples(warehouse, "SELECT DISTINCT sequences FROM pos_attention") == [(limit,)]


def test_an_ingest_stopped_while_keeping_them_says_how_to_go_on(warehouse, tiny, monkeypatch, capsys):
    monkeypatch.setattr(pipeline, "FEWEST_KEPT", 100)
    with patch.object(keeping, "keep_views", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        warehouse.ingest(tiny("bert"), limit=5)
    for is_told in (True, False):
        capsys.readouterr()
        warehouse.ingest(tiny("bert"), limit=5)
        assert ("attnwh analyze views --run bert" in capsys.readouterr().err) == is_told
        warehouse.analyze.views("bert")


@pytest.mark.parametrize("remedy", [lambda w: w.repair(), lambda w: w.analyze.views("bert")], ids=["repair", "again"])
def test_views_do_without_damaged_rows(warehouse, tiny, remedy):
    warehouse.ingest(tiny("bert"), limit=5)
    before = {view: rows(warehouse, view) for view in views.VIEWS}
    warehouse.analyze.views("bert")
    lost, cut, *_ = warehouse._folder.path.glob("run=bert/results/views.*/kept_rows/*.parquet")
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    for view, expected in before.items():
        assert_frame_equal(rows(warehouse, view), expected)
    with pytest.raises(AttnwhError, match="clears damaged kept views"):
        warehouse.verify()
    remedy(warehouse)
    assert warehouse.verify().runs == 1
