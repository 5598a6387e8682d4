"""Tables gain columns, and a warehouse that release 1.0 wrote shows them without a file being rewritten."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers
from helpers import files_of, relist, tuples, unpack_release, value

import attnwh
from attnwh import AttnwhError
from attnwh.ingest import pipeline
from attnwh.schema import folder, older_formats, tables

HEADS = "SELECT run, name, code, kv_head FROM heads WHERE run IN ('bert', 'new') AND layer = 2 ORDER BY ALL"
OLD = [("bert", "2-1", "L1H0", 1), ("bert", "2-2", "L1H1", 2)]
NEW = [("new", "2-1", "L1H0", 1), ("new", "2-2", "L1H1", 1), ("new", "2-3", "L1H2", 2), ("new", "2-4", "L1H3", 2)]


@pytest.fixture
def as_released(tmp_path):
    """Like `format_1`, but with the catalog that release 1.0 left."""
    return unpack_release(1, tmp_path)


def published(data):
    return {path: time for run in data.glob("run=[a-z]*") for path, time in files_of(run).items()}


def printed_by(client, query):
    """A query's rows in the DuckDB whose folder this variable names or, without it, in the installed one."""
    code = f"import duckdb; c = duckdb.connect('warehouse.duckdb', read_only=True); print(c.sql({query!r}).fetchall())"
    return subprocess.check_output(
        [sys.executable, "-c", code], env={"PYTHONPATH": os.environ.get(client, "")}, text=True
    )


def rewrite_settings(data, run, change):
    (path,) = data.glob(f"run={run}/runs/*.parquet")
    table = pq.ParquetFile(path).read()
    settings = json.dumps(change(json.loads(table["settings"][0].as_py())))
    pq.write_table(table.set_column(table.column_names.index("settings"), "settings", [[settings]]), path)
    relist(path.parents[1])


def test_an_old_run_has_the_new_columns_beside_a_new_run(as_released, warehouse, tiny):
    before = published(as_released)
    assert tuples(warehouse, HEADS) == OLD
    assert json.loads((as_released / "format.json").read_text()) == {"format": 1}  # 1.0 can still read it
    warehouse.ingest(tiny("llama"), limit=2, run="new")
    assert tuples(warehouse, HEADS) == OLD + NEW
    assert json.loads((as_released / "format.json").read_text()) == {"format": 7}  # 1.0 would miss the new heads
    assert before.items() < published(as_released).items()
    for client in ("ATTNWH_OLDEST_DUCKDB", "ATTNWH_NEWEST_DUCKDB"):
        assert printed_by(client, HEADS) == f"{OLD + NEW}\n"


def test_the_users_own_relations_outlive_an_upgrade(as_released, warehouse):
    with duckdb.connect("warehouse.duckdb") as con:
        con.execute("SET file_search_path = ?", [str(as_released)])
        con.execute("CREATE VIEW mine AS FROM heads WHERE run = 'bert'; CREATE TABLE measure_means AS SELECT 7")
        con.execute("CREATE TABLE gone AS SELECT 1; CREATE VIEW broken AS FROM gone; DROP TABLE gone")
    assert value(warehouse, "FROM measure_means") == 7  # now also the name of a macro
    assert printed_by("ATTNWH_OLDEST_DUCKDB", "SELECT max(code) FROM mine") == "[('L1H1',)]\n"


@pytest.mark.parametrize("format", [2, 3, 4, 5])
def test_a_format_between_releases_is_refused(as_released, cli, format):
    (as_released / "format.json").write_text(json.dumps({"format": format}))
    before = files_of(as_released.parent)
    for command in (["ls"], ["sql", "FROM heads"], ["verify"], ["repair"], ["drop", "bert"]):
        result = cli(*command)
        assert (result.code, f"storage format {format}, which only development versions" in result.err) == (1, True)
    assert files_of(as_released.parent) == before


def test_the_versions_that_are_read_are_those_of_the_releases_and_today(tmp_path):
    """A release gives every version that it reads a stub, and writes the highest."""
    written = {(table.name, table.version): table.schema for table in tables.STORED_TABLES}
    for format in older_formats.RELEASED_FORMATS:
        highest = {}
        for path in sorted(unpack_release(format, tmp_path / str(format)).glob("run=~/**/v*-empty.parquet")):
            table = next(part for part in reversed(path.parent.parts) if not part.startswith("layer="))
            highest[table] = int(path.name[1:].partition("-")[0]), pq.read_schema(path)
        for table, (version, schema) in highest.items():
            assert written.setdefault((table, version), schema) == schema, f"{table} has changed: raise its version"
    assert {(each.name, each.version): each.schema for each in older_formats.ALL_VERSIONS} == written


@pytest.mark.parametrize(("table", "version"), [("heads", 2), ("focus", 2), ("runs", 3), ("words", 3)])
def test_a_run_with_a_version_that_no_release_wrote_is_refused(format_6, warehouse, table, version):
    """Release 2.0 stored runs beside those of unreleased formats, and then marked the warehouse as format 6."""
    run = format_6 / "run=random"
    for path in list(run.glob(f"{table}/**/*.parquet")):
        path.rename(path.with_name(f"v{version}-{path.name.partition('-')[2]}"))
    for manifest in run.glob("manifest/*.json"):
        manifest.write_text(re.sub(rf'"({table}/(layer=\d+/)?)v\d+-', rf'"\1v{version}-', manifest.read_text()))
    reads = [
        lambda: tuples(warehouse, f"FROM {table}"),
        lambda: tuples(warehouse, f"FROM {table} WHERE run = 'random'"),
        lambda: warehouse.matrix("random", 0),
        lambda: warehouse.verify(run="random"),
    ]
    for read in reads:
        with pytest.raises(AttnwhError, match=f"v{version}-.* was written by a development version"):
            read()
    assert value(warehouse, f"SELECT count(*) FROM {table} WHERE run = 'bert'") > 0
    warehouse.drop("random")
    assert value(warehouse, f"SELECT count(*) FROM {table}") > 0


def test_a_catalog_of_an_earlier_attnwh_is_not_damage(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=1)
    monkeypatch.setattr("attnwh.queries.catalog.building.stamp", lambda: "those of a later release")
    assert warehouse.verify().runs == 1


def test_a_catalog_that_has_lost_a_view_is_damage(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=1)
    with duckdb.connect("warehouse.duckdb") as con:
        con.execute("DROP VIEW relative_position")
    with pytest.raises(AttnwhError, match="it has lost a view"):
        warehouse.verify()
    warehouse.repair()
    assert warehouse.verify().runs == 1


def test_repeating_an_old_runs_command_does_nothing(format_1, warehouse, tiny):
    model = tiny("bert", transformers.AutoModelForMaskedLM, num_hidden_layers=2, num_attention_heads=2)
    before = published(format_1)
    assert not warehouse.ingest(model, run="sparse", limit=1, top_k=2).written
    assert published(format_1) == before
    rewrite_settings(format_1, "sparse", lambda settings: {k: v for k, v in settings.items() if k != "pool"})
    assert not warehouse.ingest(model, run="sparse", limit=1, top_k=2).written
    with pytest.raises(AttnwhError, match="exists with --pool mean"):
        warehouse.ingest(model, run="sparse", limit=1, top_k=2, pool="first")


def test_an_old_run_can_be_imitated_and_appended_to(format_1, warehouse, tiny, capsys):
    model = tiny("bert", transformers.AutoModelForMaskedLM, num_hidden_layers=2, num_attention_heads=2)
    first = value(warehouse, "SELECT text FROM sequences WHERE run = 'sparse'")
    with pytest.raises(AttnwhError, match=r"no file named 'c\.conllu'"):  # which is where it was read from
        warehouse.ingest(model, like="sparse", run="once")
    assert (
        warehouse.ingest(model, corpus=["Gulls go out.", "We do."], annotator="none", run="sparse", append=True).added
        == 2
    )
    assert "cover its new sequences only" in capsys.readouterr().err
    warehouse.ingest(model, like="sparse", corpus=[first], annotator="none", run="once")
    assert value(warehouse, "SELECT settings->>'top_k' FROM runs WHERE run = 'once'") == "2"
    assert value(warehouse, "SELECT list(number ORDER BY number) FROM documents WHERE run = 'sparse'") == [1, 2, 3]
    query = "SELECT seq, count(top_weight) > 0 FROM focus WHERE run = 'sparse' GROUP BY seq ORDER BY seq"
    assert tuples(warehouse, query) == [(0, False), (1, True), (2, True)]
    warehouse.verify()


def test_settings_that_1_0_recorded_unconverted_are_the_same_settings(format_1, warehouse, tiny):
    model = tiny("bert", transformers.AutoModelForMaskedLM, num_hidden_layers=2, num_attention_heads=2)
    call = {"run": "sparse", "layers": 2, "limit": np.int64(1), "no_bos": None, "no_attention": np.True_}
    as_1_0 = {"layers": 2, "heads": 0, "limit": "1", "no_bos": None, "no_attention": "True", "top_k": 0}
    rewrite_settings(format_1, "sparse", lambda settings: settings | as_1_0)
    assert not warehouse.ingest(model, **call).written
    with pytest.raises(AttnwhError, match="exists with --layers 2"):
        warehouse.ingest(model, **call | {"layers": 1})
    rewrite_settings(format_1, "sparse", lambda settings: settings | {"no_attention": "False"})
    with pytest.raises(AttnwhError, match="exists with --no-attention"):  # 1.0 took that text for True
        warehouse.ingest(model, **call | {"no_attention": False})


@pytest.mark.parametrize("options", [{}, {"kind": "rollout"}, {"heads": "1-4,3-2"}])
def test_the_declared_values_are_what_an_ingest_writes(warehouse, tiny, options):
    warehouse.ingest(tiny("llama"), limit=1, **options)
    written = tuples(warehouse, "FROM heads ORDER BY ALL")
    (path,) = Path().glob("*.data/run=llama*/heads/v4-*")
    pq.write_table(pq.ParquetFile(path).read(["layer", "head", "name"]), str(path).replace("/v4-", "/v1-"))
    path.unlink()
    relist(path.parents[1])
    assert tuples(warehouse, "FROM heads ORDER BY ALL") == written
    assert all(row[-4:-2] == (None, None) for row in written) == ("kind" in options)


def test_an_old_warehouse_that_cannot_be_written_to(as_released, warehouse, tiny, monkeypatch):
    def read_only(self):
        raise PermissionError(13, "Permission denied")

    before = files_of(as_released.parent)
    with monkeypatch.context() as patch:
        patch.setattr(folder.Folder, "create", read_only)
        assert tuples(warehouse, HEADS) == OLD
        assert tuples(warehouse, "FROM my_notes") == [("kept",)]
    assert files_of(as_released.parent) == before
    attnwh.open().ingest(tiny("llama"), limit=1, run="new")  # as its owner would, while it is open here
    assert tuples(warehouse, HEADS) == OLD + NEW


def test_an_old_warehouse_whose_catalog_another_program_holds(as_released, warehouse):
    hold = "import duckdb, sys; c = duckdb.connect('warehouse.duckdb'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert tuples(warehouse, HEADS) == OLD


def test_an_ingest_that_was_cut_off_before_an_upgrade_keeps_one_version(warehouse, tiny, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tables, "HEADS", older_formats.versions_of(tables.HEADS)[0])
        patch.setattr(pipeline.Stage, "publish", lambda stage: sys.exit())
        warehouse.ingest(tiny("bert"), limit=2)
    assert len(list(Path().glob("*.data/.staging/run-bert/*/heads/v1-*"))) == 1
    warehouse.ingest(tiny("bert"), limit=2)
    assert (value(warehouse, "SELECT count(*) FROM heads"), warehouse.verify().runs) == (12, 1)
