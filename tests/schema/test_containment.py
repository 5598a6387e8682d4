"""Data folders whose links and stored paths lead elsewhere, though only within the test's own folder."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from altering import change_json, change_run_row
from helpers import value

import attnwh
from attnwh import AttnwhError
from attnwh.support import files


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("original") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=2, run="bert")
    return opened.path.parent


@pytest.fixture
def data(warehouse, original):
    shutil.copytree(original, warehouse.path.parent, dirs_exist_ok=True)
    return warehouse._folder.path


@pytest.fixture
def precious(tmp_path):
    """A file outside the warehouse, which must be there still when the test ends."""
    path = tmp_path / "outside" / "thesis" / "text.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"private": {"rows": 1, "sha256": "x"}}')
    yield path
    assert sorted(path.parents[1].rglob("*")) == [path.parent, path]


@pytest.mark.parametrize("name", [".staging", ".locks", "run=~", "run=other", "run=bert/results", "run=bert/words"])
def test_a_link_in_the_data_folder_is_refused(cli, data, precious, name):
    files.remove(data / name)
    (data / name).symlink_to(precious.parents[1])
    for command in (["repair"], ["ls"], ["sql", "FROM words"], ["drop", "bert"]):
        result = cli(*command)
        assert (result.code, f"{name} is a symbolic link" in result.err) == (1, True)


def test_a_link_that_comes_after_the_warehouse_was_opened_is_refused(warehouse, data, precious):
    files.remove(data / ".staging")
    (data / ".staging").symlink_to(precious.parents[1])
    with pytest.raises(AttnwhError, match="is a symbolic link"):
        warehouse.repair()


def test_the_data_folder_as_a_whole_may_be_on_another_disk(warehouse, data, tmp_path):
    data.symlink_to(data.rename(tmp_path / "another disk"))
    with attnwh.open(warehouse.path) as linked:
        assert [row["sequences"] for row in linked.ls().rows()] == [2]
        assert linked.verify().runs == 1


def test_an_unfinished_swap_is_not_completed_outside_the_folder(warehouse, data, precious):
    place = data / ".staging" / "run-new"
    (place / "old").mkdir(parents=True)
    (place / "abc").mkdir()
    (place / "abc" / "id-abc").touch()
    (place / "plan.json").write_text(json.dumps({"id": "abc", "target": "../outside/planted"}))
    assert value(warehouse, "SELECT count(*) FROM runs") == 1


@pytest.mark.parametrize("manifest", ["000000.json", ".hidden.json"])
def test_append_touches_no_file_that_a_manifest_names_elsewhere(warehouse, data, precious, manifest):
    path = data / "run=bert" / "manifest" / manifest
    if not path.exists():
        path.write_text("{}")
    change_json(path, {str(precious): {"rows": 0, "sha256": ""}})
    with pytest.raises(AttnwhError, match="is damaged"):
        warehouse.ingest(append=True, run="bert", limit=3)


def test_the_list_of_parts_names_no_file_elsewhere(warehouse, data, precious):
    (data / "run=bert" / "parts.json").write_text(json.dumps([str(precious)]))
    with pytest.raises(AttnwhError, match="names a file outside the folder") as raised:
        warehouse.verify()
    assert "private" not in str(raised.value)


@pytest.mark.parametrize("stored", [{"run_id": "x/../../../outside"}, {"sequences": "(FROM 'text.json')"}])
def test_a_runs_row_holds_no_path_and_no_sql(warehouse, data, stored):
    change_run_row(warehouse._folder.run("bert"), **stored)
    with pytest.raises(AttnwhError, match="Run 'bert' is damaged"):
        warehouse.analyze.variability("bert")


def test_verify_runs_no_sql_that_is_stored_as_a_heads_number(warehouse, data):
    Path("secret.csv").write_text("x\nprivate\n")
    (path,) = data.glob("run=bert/heads/*.parquet")
    pq.write_table(
        pa.table({"layer": [1], "head": ["""\\' || (SELECT x::INT FROM "secret.csv")]) AS head --"""]}), path
    )
    entry = {"rows": 1, "bytes": path.stat().st_size, "sha256": files.checksum(path)}
    change_json(data / "run=bert" / "manifest" / "run.json", {f"heads/{path.name}": entry})
    with pytest.raises(AttnwhError, match=r"cannot be read \(Conversion Error: Could not convert string '\\"):
        warehouse.verify()
