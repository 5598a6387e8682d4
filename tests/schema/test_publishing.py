"""Staging, resuming, replacing and dropping."""

import signal
import subprocess
import sys
from pathlib import Path

import crashing
import pytest
from helpers import contents, files_of, tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.ingest import pipeline, sizes
from attnwh.queries import catalog
from attnwh.queries.session import Session
from attnwh.schema import staging
from attnwh.schema.folder import Folder
from attnwh.support import files

HOLDS_THE_CATALOG = """
import duckdb, sys
con = duckdb.connect("warehouse.duckdb", read_only=sys.argv[1] == "reader")
print(flush=True)
for query in sys.stdin:
    print(con.sql(query).fetchall(), flush=True)
"""


def test_a_killed_ingest_is_unseen_and_resumes_to_the_same_rows(cli, warehouse, tiny, monkeypatch):
    catalog.create(warehouse._folder)
    assert crashing.exit_code(crashing.start(crashing.die_in_third_shard, tiny("bert"))) == -signal.SIGKILL
    assert all(rows[0][0] == 0 for rows in contents(warehouse, "a").values())
    assert "a is unfinished" in cli("ls").err
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 10)
    with pytest.raises(AttnwhError, match=r"was started with --feed text.*--replace"):
        warehouse.ingest(tiny("bert"), limit=45, run="a", feed="words")
    assert "2 of 5 shards are done" in cli("ingest", "--model", tiny("bert"), "--limit", 45, "--run", "a").err
    warehouse.ingest(tiny("bert"), limit=45, run="undisturbed")
    assert contents(warehouse, "a") == contents(warehouse, "undisturbed")
    assert not list(Path("warehouse.duckdb.data/.staging").iterdir())


def test_the_next_command_completes_a_half_done_swap(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=2)
    rename = Path.rename

    def stop_after_the_first(path, target):
        rename(path, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "exchange", lambda a, b: False)
        patch.setattr(Path, "rename", stop_after_the_first)
        warehouse.ingest(tiny("bert"), limit=3, replace=True)
    assert not Path("warehouse.duckdb.data/run=bert").exists()
    assert value(warehouse, "SELECT count(DISTINCT seq) FROM attention") == 3


def test_a_query_that_races_with_replace_is_started_again(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=2)
    start, pending = Session._start, [3]

    def replace_meanwhile(session, *arguments):
        stream = start(session, *arguments)
        if pending:
            attnwh.open().ingest(tiny("bert"), limit=pending.pop(), replace=True)
        return stream

    monkeypatch.setattr(Session, "_start", replace_meanwhile)
    assert value(warehouse, "SELECT count(DISTINCT seq) FROM edges") == 3


@pytest.mark.parametrize("client", ["reader", "writer"])
def test_an_open_client_blocks_nothing_and_sees_the_new_rows(warehouse, tiny, client):
    warehouse.ingest(tiny("bert"), limit=2)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", HOLDS_THE_CATALOG, client], **pipes) as process:
        process.stdout.readline()
        for limit in (3, 4):
            warehouse.ingest(tiny("bert"), limit=limit, replace=True)
            print("SELECT count(DISTINCT seq) FROM edges", file=process.stdin)
            assert process.stdout.readline() == f"[({limit},)]\n"
            assert value(warehouse, "SELECT sequences FROM runs") == limit
        if client == "writer":
            with pytest.raises(AttnwhError, match="open for writing"):
                warehouse.sql("CREATE TABLE mine (x INT)")


def test_one_writer_per_run(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=1, run="a")
    with staging.claim(Folder(warehouse.path), "a"):
        warehouse.ingest(tiny("bert"), limit=1, run="b")
        for action in (lambda: warehouse.drop("a"), lambda: warehouse.ingest(tiny("bert"), run="A")):
            with pytest.raises(AttnwhError, match="Another attnwh is writing"):
                action()


def test_drop_removes_a_run_or_an_unfinished_one(warehouse, tiny, monkeypatch, tmp_path):
    warehouse.ingest(tiny("bert"), limit=1, run="keep")
    before = files_of(tmp_path)
    warehouse.ingest(tiny("bert"), limit=1, run="done")
    monkeypatch.setattr(pipeline.Stage, "publish", lambda stage: sys.exit())
    with pytest.raises(SystemExit):
        warehouse.ingest(tiny("bert"), limit=1, run="half")
    warehouse.drop("done")
    warehouse.drop("half")
    assert files_of(tmp_path) == before
    assert tuples(warehouse, "SELECT run FROM runs") == [("keep",)]
    with pytest.raises(AttnwhError, match="Did you mean 'keep'"):
        warehouse.drop("kep")
