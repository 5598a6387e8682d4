"""Crashes, races and full disks: nothing published is ever lost or half visible."""

import math
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import crashing
import pytest
from helpers import COMMAND, contents, files_of, tuples, value

import attnwh
from attnwh.queries import catalog

RANDOM_KILLS = int(os.environ.get("ATTNWH_KILLS", 0))  # over all actions, besides those of `kill_points`
TABLES = ("sequences", "words", "attention", "focus", "head_sequences")


def state(warehouse):
    """A digest of the runs' rows, and the results' sizes. Their floats may differ, as DuckDB adds in any order."""
    parts = [f"SELECT [count(*), sum(hash(t)) % 1000000007] FROM {table} AS t" for table in TABLES]
    parts += [
        "SELECT count(*) FROM head_variability",
        "SELECT count(*) FROM head_similarity",  # which an append keeps
        "SELECT [count(*), round(sum(margin_change), 4)] FROM patching_sequences",
    ]
    return tuples(warehouse, "SELECT " + ", ".join(f"({query}) AS part_{n}" for n, query in enumerate(parts)))


@pytest.fixture(scope="module")
def start(tmp_path_factory, tiny):
    """A warehouse, its `state`, and a copy of its data folder from which to restore it."""
    path = tmp_path_factory.mktemp("start")
    with attnwh.open(path / "w.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), limit=4, run="a")
        warehouse.analyze.similarity("a")
        warehouse.ingest(tiny("gpt2"), corpus="builtin:ioi", limit=2, heads="1-1", answer_column="answer", run="clean")
        warehouse.ingest(like="clean", text_column="corrupt", run="corrupt")
        yield warehouse, state(warehouse), shutil.copytree(warehouse._folder.path, path / "copy")


def kill_points(action, changes, publishing):
    """Where to kill an action that makes so many `changes`, and whose outcome starts to show at `publishing`."""
    chance, third = random.Random(action), publishing // 3
    points = {
        "early": chance.randint(2, third),
        "in the middle": chance.randint(third + 1, publishing - 1),
        "just after the first published file has changed": publishing,
        "while cleaning up": chance.randint(publishing + 1, changes),
    }
    for number in range(math.ceil(RANDOM_KILLS / len(crashing.ACTIONS))):
        points[f"at random, {number}"] = chance.randint(1, changes)
    return points


@pytest.mark.parametrize("action", crashing.ACTIONS)
def test_sigkill_early_in_the_middle_and_late(start, tiny, action):
    warehouse, before, copy = start

    def restore():
        shutil.rmtree(warehouse._folder.path)
        shutil.copytree(copy, warehouse._folder.path)

    def attempt(point):
        changes, publishing = (crashing.FORKS.Value("i", 0, lock=False) for _ in range(2))
        arguments = point, changes, publishing, str(warehouse.path), str(tiny("bert")), action
        code = crashing.exit_code(crashing.start(crashing.die_at, *arguments))
        assert code == (-signal.SIGKILL if point else 0)
        warehouse.verify()
        return changes.value, publishing.value

    restore()
    changes, publishing = attempt(0)
    after = state(warehouse)
    assert after != before
    for when, point in kill_points(action, changes, publishing).items():
        restore()
        attempt(point)
        if point < publishing:
            assert state(warehouse) == before, f"killed {when}, at change {point}"
            attempt(0)
        assert state(warehouse) == after, f"killed {when}, at change {point}"


def test_ctrl_c_leaves_work_to_resume(warehouse, tiny):
    Path("c.txt").write_text("the tide comes in and goes out\n" * 9000)
    catalog.create(warehouse._folder)
    arguments = ["ingest", "--model", tiny("bert"), "--corpus", "c.txt", "--annotator", "none", "--heads", "1-1"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        while b"on disk" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert value(warehouse, "SELECT count(*) FROM runs") == 0


def test_a_full_disk(warehouse, tiny, tmp_path_factory):
    warehouse.ingest(tiny("bert"), limit=3)
    before, log = contents(warehouse, "bert"), tmp_path_factory.mktemp("full") / "log"

    def assert_lacks_room(*arguments):
        assert crashing.exit_code(crashing.start(crashing.command, log, arguments, 500_000)) == 1
        assert [word in log.read_text() for word in ("Free some space", "Traceback", "repair")] == [True, False, False]

    assert_lacks_room("ingest", "--model", tiny("bert"), "--replace")
    assert contents(warehouse, "bert") == before
    assert warehouse.ingest(tiny("bert"), replace=True).sequences == 150
    assert_lacks_room("export", "-o", "e.duckdb")
    assert_lacks_room("sql", "FROM edges", "-o", "e.csv")
    assert sorted(path.name for path in Path().iterdir()) == ["warehouse.duckdb", "warehouse.duckdb.data"]


def test_three_ingests_at_once_two_of_them_the_same(warehouse, tiny):
    commands = {Path(f"{n}.log"): ["ingest", "--model", tiny("bert"), "--run", run] for n, run in enumerate("aab")}
    processes = {log: crashing.start(crashing.command, log, command) for log, command in commands.items()}
    for log, process in processes.items():
        assert crashing.exit_code(process) == 0 or "Another attnwh is writing run 'a'" in log.read_text()
    assert contents(warehouse, "a") == contents(warehouse, "b")
    assert warehouse.verify().runs == 2


def test_a_read_only_folder_that_has_moved(warehouse, tiny, tmp_path):
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root writes anywhere otherwise
    with attnwh.open("here/w.duckdb") as original:
        original.ingest(tiny("bert"), limit=2)
        original.sql("CREATE VIEW mine AS SELECT sequences FROM runs")
    Path("here").rename("there")
    subprocess.run(["chmod", "-R", "a-w", "there"], check=True)
    before = files_of(tmp_path)
    ask, drop = (
        subprocess.run([*bound, *COMMAND, *arguments, "--db", "there/w.duckdb"], capture_output=True, text=True)
        for arguments in (["sql", "FROM mine", "--format", "csv"], ["drop", "bert"])
    )
    checked = subprocess.run([*bound, *COMMAND, "verify", "--db", "there/w.duckdb"], capture_output=True, text=True)
    assert (checked.returncode, "copied or moved" in checked.stderr) == (0, True)
    assert ask.stdout == "sequences\n2\n"
    assert (drop.returncode, "permissions" in drop.stderr, "Traceback" in drop.stderr) == (1, True, False)
    assert files_of(tmp_path) == before
    subprocess.run(["chmod", "-R", "u+w", "there"], check=True)
