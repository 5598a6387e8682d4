"""Crashes, races and full disks: nothing published is ever lost or half visible."""

import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import crashing
import pytest
from helpers import COMMAND, contents, files_of, value

import attnwh
from attnwh.queries import catalog

KILLS = int(os.environ.get("ATTNWH_KILLS", 7))
TABLES = ("sequences", "words", "attention", "focus", "head_sequences")


def state(warehouse):
    """Variability is left out of the digest: DuckDB adds floats in any order."""
    results = (
        "count(*) FROM head_variability",
        "count(*) FROM head_similarity",  # which an append keeps
        "[count(*), round(sum(margin_change), 4)] FROM patching_sequences",
    )
    return [contents(warehouse, run, TABLES) for run in "ab"], [value(warehouse, f"SELECT {own}") for own in results]


@pytest.fixture(scope="module")
def start(tmp_path_factory, tiny):
    path = tmp_path_factory.mktemp("start")
    with attnwh.open(path / "w.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), limit=4, run="a")
        warehouse.analyze.similarity("a")
        warehouse.ingest(tiny("gpt2"), corpus="builtin:ioi", limit=2, heads="1-1", answer_column="answer", run="clean")
        warehouse.ingest(like="clean", text_column="corrupt", run="corrupt")
        return path, state(warehouse)


@pytest.mark.parametrize("action", crashing.ACTIONS)
def test_sigkill_at_seeded_points(start, tiny, action):
    folder, before = start

    def attempt(name, point):
        if not Path(name).exists():
            shutil.copytree(folder, name)
        with attnwh.open(f"{name}/w.duckdb") as warehouse:
            warehouse.sql("FROM runs")
            events = crashing.FORKS.Value("i", 0, lock=False)
            child = crashing.start(crashing.die_at, point, events, str(warehouse.path), str(tiny("bert")), action)
            code = crashing.exit_code(child)
            warehouse.verify()
            return code, events.value, state(warehouse)

    code, events, after = attempt("undisturbed", 0)
    assert (code, after != before) == (0, True)
    # Half of the points are among the last steps, where the publishing is.
    chance = random.Random(action)
    points = [
        chance.randint(1 if n % 2 else max(1, events - 45), events) for n in range(-(-KILLS // len(crashing.ACTIONS)))
    ]
    for n, point in enumerate(points):
        code, _, found = attempt(f"killed{n}", point)
        assert code == -signal.SIGKILL
        assert found in (before, after), point
        if found == before:
            assert attempt(f"killed{n}", 0)[::2] == (0, after), point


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
