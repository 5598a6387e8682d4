"""Crashes, races and full disks: nothing published is ever lost or half visible."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import crashing
import pytest
from helpers import COMMAND, ROOT, contents, files_of, spawn, value

import attnwh

KILLS = int(os.environ.get("ATTNWH_KILLS", 5))
TABLES = ("sequences", "words", "attention", "focus", "head_sequences")


def state(warehouse):
    """Variability is left out of the digest: DuckDB adds floats in any order."""
    return {run: contents(warehouse, run, TABLES) for run in "ab"}, value(
        warehouse, "SELECT count(*) FROM head_variability"
    )


def in_child(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["crashing"])
    events = context.Value("i", 0, lock=False)
    process = context.Process(target=crashing.run, args=(events, *arguments))
    process.start()
    process.join()
    return process.exitcode, events.value


@pytest.fixture(scope="module")
def start(tmp_path_factory, tiny):
    path = tmp_path_factory.mktemp("start")
    with attnwh.open(path / "w.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), limit=4, run="a")
        return path, state(warehouse)


@pytest.mark.parametrize("action", crashing.ACTIONS)
def test_sigkill_at_seeded_points(start, tiny, action, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    folder, before = start

    def attempt(name, point):
        if not Path(name).exists():
            shutil.copytree(folder, name)
        with attnwh.open(f"{name}/w.duckdb") as warehouse:
            warehouse.sql("FROM runs")
            code, events = in_child(str(warehouse.path), str(tiny("bert")), action, point)
            warehouse.verify()
            return code, events, state(warehouse)

    code, events, after = attempt("undisturbed", 0)
    assert (code, after != before) == (0, True)
    # Half of the points are among the last steps, where the publishing is.
    chance = random.Random(action)
    points = [
        chance.randint(1 if n % 2 else max(1, events - 45), events) for n in range(KILLS // len(crashing.ACTIONS))
    ]
    for n, point in enumerate(points):
        code, _, found = attempt(f"killed{n}", point)
        assert code == -signal.SIGKILL
        assert found in (before, after), point
        if found == before:
            assert attempt(f"killed{n}", 0)[::2] == (0, after), point


def test_ctrl_c_leaves_work_to_resume(warehouse, tiny):
    Path("c.txt").write_text("the tide comes in and goes out\n" * 9000)
    arguments = ["ingest", "--model", tiny("bert"), "--corpus", "c.txt", "--annotator", "none", "--heads", "1-1"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        while b"on disk" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert value(warehouse, "SELECT count(*) FROM runs") == 0


def test_a_full_disk(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=3)
    before = contents(warehouse, "bert")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    result = spawn("ingest", "--model", tiny("bert"), "--replace", preexec_fn=little_room)
    assert (result.returncode, "Traceback" in result.stderr, "Free some space" in result.stderr) == (1, False, True)
    assert contents(warehouse, "bert") == before
    assert warehouse.ingest(tiny("bert"), replace=True).sequences == 150
    for command in (["export", "-o", "e.duckdb"], ["sql", "FROM edges", "-o", "e.csv"]):
        result = spawn(*command, preexec_fn=little_room)
        assert (result.returncode, "Free some space" in result.stderr, "repair" in result.stderr) == (1, True, False)
    assert sorted(path.name for path in Path().iterdir()) == ["warehouse.duckdb", "warehouse.duckdb.data"]


def test_three_ingests_at_once_two_of_them_the_same(warehouse, tiny):
    commands = [[*COMMAND, "ingest", "--model", tiny("bert"), "--run", run] for run in "aab"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) for command in commands]
    for process in processes:
        error = process.communicate()[1]
        assert process.returncode == 0 or b"Another attnwh is writing run 'a'" in error, error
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
