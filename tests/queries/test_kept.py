"""The standard views of a run whose rows are kept, against the same views computed."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import polars as pl
import pytest
from altering import change_json
from helpers import tuples, value
from polars.testing import assert_frame_equal

import attnwh
from attnwh import AttnwhError
from attnwh.ingest import pipeline
from attnwh.queries.kept import keeping, views
from attnwh.queries.library import entries
from attnwh.schema.results import KEPT_TABLES

ABOVE = ["token_attention", "best_dependency_heads", "positions"]


def rows(warehouse, view):
    frame = warehouse.sql(f"FROM {entries()[view].full_name}").pl()
    return frame.sort([column.name for column in frame if not column.dtype.is_float()])


def kept_views(warehouse):
    return value(warehouse, "SELECT count(*) FROM analyses WHERE analysis LIKE 'views.%'")


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    """The folder of a warehouse with one run whose views are kept, and the rows that they had before that."""
    with attnwh.open(tmp_path_factory.mktemp("kept") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=5)
        computed = {view: rows(opened, view) for view in KEPT_TABLES}
        opened.analyze.views("bert")
    return opened.path.parent, computed


@pytest.fixture
def computed(original, tmp_path):
    """Copy that warehouse to where `warehouse` opens it, and give its views' computed rows."""
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    return original[1]


def test_kept_rows_are_the_computed_ones_beside_runs_without(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(keeping, "STEP", 7)
    warehouse.ingest(tiny("bert"), limit=20, run="plain")
    warehouse.ingest(tiny("bert"), limit=20, max_words=12, run="skips")
    warehouse.ingest(tiny("gpt2"), limit=20, from_last=3, run="few")
    before = {view: rows(warehouse, view) for view in [*KEPT_TABLES, *ABOVE]}
    assert kept_views(warehouse) == 0
    assert warehouse.analyze.views("skips").tables == tuple(KEPT_TABLES)
    assert "pos_probe" not in warehouse.analyze.views("few").tables
    for view, expected in before.items():
        assert_frame_equal(rows(warehouse, view), expected)
    assert warehouse.verify().runs == 3
    if client := os.environ.get("ATTNWH_OLDEST_DUCKDB"):
        script = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print([len(c.sql(v)) for v in sys.argv[2:]])"
        warehouse.close()
        command = [sys.executable, "-c", script, warehouse.path, *(f"FROM {entries()[v].full_name}" for v in before)]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": client})
        assert json.loads(printed) == list(map(len, before.values()))


def test_kept_tables_have_the_columns_and_types_of_their_views(shared):
    for view, table in KEPT_TABLES.items():
        described = tuples(shared, f"SELECT column_name, column_type FROM (DESCRIBE {entries()[view].sql}\n)")
        assert [(column.name, column.type) for column in (*table.partitions, *table.columns[:-1])] == described


def test_a_view_reads_its_kept_rows_until_its_formula_changes(warehouse, computed, monkeypatch):
    total = "SELECT round(sum(share), 6) FROM pos_attention"
    (path,) = warehouse._folder.path.glob("run=bert/results/views.*/kept_pos_attention/*.parquet")
    pl.read_parquet(path, hive_partitioning=False).with_columns(share=0.0).write_parquet(path)
    manifest, name = path.parents[1] / "manifest/all.json", f"{path.parent.name}/{path.name}"
    change_json(manifest, {name: json.loads(manifest.read_text())[name] | {"bytes": path.stat().st_size}})
    assert value(warehouse, total) == 0
    warehouse.close()
    corrected = replace(entries()["placed_words"], sql=f"-- corrected\n{entries()['placed_words'].sql}")
    monkeypatch.setitem(entries(), "placed_words", corrected)
    monkeypatch.setattr(views, "formula", cache(views.formula.__wrapped__))
    monkeypatch.setattr("attnwh.queries.catalog.building.stamp", lambda: "of a later release")
    assert value(warehouse, total) == round(computed["pos_attention"]["share"].sum(), 6) > 0
    assert not keeping.are_kept(warehouse._folder.run("bert"))


def test_a_kept_view_does_not_scan_focus(warehouse, computed):
    warehouse.sql("SET threads = 1")  # each thread reads some rows before it finds that they join nothing
    for path in warehouse._folder.path.glob("run=bert/focus/layer=3/*.parquet"):
        data = path.read_bytes()
        footer = 8 + int.from_bytes(data[-8:-4], "little")
        path.write_bytes(data[:4] + b"\xff" * (len(data) - 4 - footer) + data[-footer:])
    for view, expected in computed.items():
        assert_frame_equal(rows(warehouse, view), expected)
    with pytest.raises(AttnwhError):
        rows(warehouse, "token_attention")


def test_what_2_0_kept_opens_but_is_not_shown_and_can_be_kept_anew(warehouse, format_6):
    (run,) = {path.parents[1].name.removeprefix("run=") for path in format_6.glob("run=*/results/views.*")}
    assert value(warehouse, "SELECT count(*) FROM kept_rows") == 711
    assert not keeping.are_kept(warehouse._folder.run(run))
    before = {view: rows(warehouse, view) for view in KEPT_TABLES}
    warehouse.analyze.views(run)
    assert (value(warehouse, "SELECT count(*) FROM kept_rows"), kept_views(warehouse)) == (0, 5)
    for view, expected in before.items():
        assert_frame_equal(rows(warehouse, view), expected)


def test_a_large_ingest_keeps_them_and_a_small_append_drops_them(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(pipeline, "FEWEST_KEPT", 1000)
    warehouse.ingest(tiny("bert"), limit=2)
    assert kept_views(warehouse) == 0
    for limit, dropped, count in ((10, (), 5), (20, (), 5), (21, ("views of bert",), 0)):
        assert warehouse.ingest(run="bert", append=True, limit=limit).dropped == dropped
        assert kept_views(warehouse) == count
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
def test_views_do_without_damaged_rows(warehouse, computed, remedy):
    (lost,) = warehouse._folder.path.glob("run=bert/results/views.*/kept_even_columns/*.parquet")
    (cut,) = warehouse._folder.path.glob("run=bert/results/views.*/kept_pos_probe/*.parquet")
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    for view, expected in computed.items():
        assert_frame_equal(rows(warehouse, view), expected)
    with pytest.raises(AttnwhError, match="clears damaged kept views"):
        warehouse.verify()
    remedy(warehouse)
    assert warehouse.verify().runs == 1
