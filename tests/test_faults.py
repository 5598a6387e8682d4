"""Crashes, damage and hostile input: nothing published is ever lost or half visible."""

import gzip
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import crashing
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import COMMAND, contents, files_of, spawn, tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.schema import files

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
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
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
    assert ask.stdout == "sequences\n2\n"
    assert (drop.returncode, "permissions" in drop.stderr, "Traceback" in drop.stderr) == (1, True, False)
    assert files_of(tmp_path) == before
    subprocess.run(["chmod", "-R", "u+w", "there"], check=True)


def rewrite(path, change):
    """As a fault in attnwh would: the manifest agrees with the wrong rows."""
    table = change(pq.ParquetFile(path).read())
    pq.write_table(table, path)
    run = next(parent for parent in path.parents if parent.name == "run=bert")
    manifest = run / "manifest" / "000000.json"
    entry = {path.relative_to(run).as_posix(): {"rows": len(table), "sha256": files.checksum(path)}}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | entry))


@pytest.mark.parametrize(
    ("table", "damage", "message"),
    [
        ("attention/layer=2", lambda p: p.write_bytes(p.read_bytes()[:-99]), "attention/layer=2/.* has changed"),
        ("results/variability/head_variability", lambda p: p.write_bytes(b""), "head_variability/.* has changed"),
        ("focus/layer=1", Path.unlink, "focus/layer=1/.* is missing"),
        ("words", lambda p: shutil.copy(p, p.with_stem(f"{p.stem} copy")), "in no manifest"),
        ("words", lambda p: rewrite(p, lambda t: t.slice(1)), "`words` does not match"),
        ("focus/layer=3", lambda p: rewrite(p, lambda t: t.slice(1)), "`focus` does not match `words` in layer 3"),
        (
            "attention/layer=1",
            lambda p: rewrite(p, lambda t: t.set_column(4, "weight", pc.multiply(t[4], 0.99))),
            "sum to 1",
        ),
    ],
)
def test_verify_names_the_damage(cli, warehouse, tiny, table, damage, message):
    warehouse.ingest(tiny("bert"), limit=5)
    warehouse.analyze.variability("bert")
    assert cli("verify").code == 0
    damage(next(Path(f"warehouse.duckdb.data/run=bert/{table}").iterdir()))
    assert cli("verify").code == 1
    with pytest.raises(AttnwhError, match=f"run bert: .*{message}"):
        warehouse.verify()


@pytest.mark.parametrize(
    "options", [{"kind": "effective"}, {"kind": "rollout"}, {"top_k": 2}, {"dtype": "bfloat16"}, {"no_attention": True}]
)
def test_verify_accepts_every_sort_of_run(warehouse, tiny, options):
    warehouse.ingest(tiny("gpt2"), limit=20, max_tokens=40, **options)
    assert warehouse.verify().runs == 1


def test_a_lost_marker_costs_no_result(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=2)
    warehouse.analyze.variability("bert")
    next(Path("warehouse.duckdb.data/run=bert").glob("id-*")).unlink()
    warehouse.ingest(tiny("bert"), limit=1, run="other")
    assert "marker of run bert" in warehouse.repair()
    assert (warehouse.verify().runs, value(warehouse, "SELECT count(*) FROM head_variability")) == (2, 12)


def test_repair(cli, warehouse, tiny, tmp_path):
    warehouse.ingest(tiny("bert"), limit=2)
    data = tmp_path / "warehouse.duckdb.data"
    published = files_of(data / "run=bert")
    assert "Nothing" in cli("repair").out
    warehouse.path.write_bytes(warehouse.path.read_bytes()[:20_000])
    (data / "format.json").write_text("")
    next(data.glob("run=~/words/*")).write_bytes(b"")
    (data / ".staging" / "run-lost").mkdir()
    assert "attnwh repair" in cli("ls").err
    assert len(cli("repair").out.splitlines()) == 5
    assert tuples(warehouse, "SELECT count(DISTINCT seq) FROM words") == [(2,)]
    assert (files_of(data / "run=bert"), len(list(tmp_path.glob("*.damaged-*")))) == (published, 1)
    warehouse.path.rename("moved.duckdb")
    data.rename("moved.duckdb.data")
    assert "another folder" in cli("verify", "--db", "moved.duckdb").err
    assert [cli(command, "--db", "moved.duckdb").code for command in ("repair", "verify")] == [0, 0]


READ = """
import resource, sys
from attnwh import AttnwhError
from attnwh.ingest.corpus import prepare
from attnwh.ingest.options import AnnotatorOptions
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
for name in sys.argv[1:]:
    try:
        prepare(AnnotatorOptions(corpus=name, annotator="none")).__enter__()
    except AttnwhError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gigabyte_line_and_a_gzip_bomb_are_refused_under_a_memory_cap():
    with Path("line.txt").open("wb") as file:
        file.write(b'{"text": "')
        file.writelines([b"word " * 200_000] * 1000)
    for name in ("line.conllu",):
        Path(name).hardlink_to("line.txt")
    Path("bomb.txt.gz").write_bytes(gzip.compress(b"a\n" * 500_000) * 2000)
    result = subprocess.run(
        [sys.executable, "-c", READ, "line.txt", "line.conllu", "bomb.txt.gz"], capture_output=True, text=True
    )
    for name in ("line.txt", "line.conllu"):
        Path(name).unlink()
    assert ["characters" in line or "unpacks" in line for line in result.stdout.splitlines()] == [True] * 3, (
        result.stderr
    )
