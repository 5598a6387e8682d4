"""The command as a process: Ctrl-C, closed streams and terminals."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import COMMAND, spawn

import attnwh

ENDLESS = "SELECT count(*) FROM attention a, attention b, attention c WHERE a.weight + b.weight + c.weight > 2.99"
ESCAPE = "\x1b]0;x\x07\x9b2J"


def interrupted(command, started):
    """Press Ctrl-C once a command has `started`. Whatever it would leave behind, it leaves in this folder."""
    Path("tmp").mkdir()
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": "tmp"}) as process:
        try:
            while not started():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
        finally:
            process.kill()
    Path("tmp").rmdir()
    Path("started").unlink(missing_ok=True)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "arguments", [[ENDLESS], [ENDLESS, "-o", "out.csv"], [f"COPY ({ENDLESS}) TO 'out.csv'"]], ids=["sql", "-o", "COPY"]
)
def test_ctrl_c_ends_a_query(shared, arguments):
    query = f"COPY (SELECT 1) TO 'started'; {arguments[0]}"
    interrupted([*COMMAND, "sql", "--db", shared.path, query, *arguments[1:]], Path("started").exists)


@pytest.fixture(scope="module")
def endless(tmp_path_factory, tiny):
    """The catalog of a warehouse whose view `endless` can never be exported in full."""
    with attnwh.open(tmp_path_factory.mktemp("endless") / "w.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), limit=1)
        warehouse.sql("CREATE VIEW endless AS FROM range(100000000000000)")
    return warehouse.path


@pytest.mark.parametrize(("output", "written"), [("e.duckdb", ".*/new.duckdb"), ("e", ".*/*.parquet")])
def test_ctrl_c_ends_an_export(endless, output, written):
    command = [*COMMAND, "export", "--db", endless, "--relation", "endless", "-o", output]
    interrupted(command, lambda: any(Path().glob(written)))


def test_ctrl_c_ends_a_library_that_does_not_heed_it():
    script = """if True:
        import contextlib, pathlib, time
        from attnwh import __main__, cli
        from attnwh.support import files

        def deaf():
            with files.replacing(pathlib.Path("out")) as temporary:
                temporary.touch()
                while True:
                    with contextlib.suppress(KeyboardInterrupt):
                        time.sleep(1)

        cli.main = deaf
        __main__.main()"""
    interrupted([sys.executable, "-c", script], lambda: any(Path().glob(".*")))


def test_python_goes_on_after_ctrl_c(shared):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with shared.engine().connect() as connection:
        for ask in (shared.sql, connection.exec_driver_sql):
            signal.alarm(1)
            with pytest.raises(KeyboardInterrupt):
                ask(ENDLESS)
    signal.signal(signal.SIGALRM, previous)
    assert len(shared.sql("FROM runs")) == 4


@pytest.mark.parametrize(
    ("redirected", "code", "message"),
    [
        ("sql <&-", 1, "The query is empty"),
        ("sql 'FROM runs' >&-", 0, ""),
        ("sql nonsense 2>&-", 1, ""),
        ("ls >/dev/full", 1, "Free some space"),
    ],
)
def test_closed_and_full_streams(shared, redirected, code, message):
    command = ["sh", "-c", f'"$@" {redirected} --db "$0"', shared.path, *COMMAND]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, message in result.stderr) == (code, "", True)
    assert len(result.stderr.splitlines()) == bool(message)


def test_a_corpus_cannot_command_the_terminal(cli, warehouse, tiny):
    warehouse.ingest(tiny("bert"), corpus=[{"text": "a b", "label": ESCAPE}], annotator="none")
    Path("spans.csv").write_text(f"seq,name,start,end\n0,{ESCAPE},0,1\n")
    said = [
        cli("annotate", "--run", "bert", "--spans", "spans.csv").out,
        cli("sql", "SELECT label::INTEGER FROM sequences").err,
    ]
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "sql", "SELECT label FROM sequences", "--format", "csv"], stdout=theirs, check=True)
    said.append(os.read(ours, 1000).decode())
    os.close(ours), os.close(theirs)
    assert [r"\x1b]0;x\x07\x9b2J" in text for text in said] == [True] * 3
    assert ESCAPE in spawn("sql", "SELECT label FROM sequences", "--format", "csv").stdout


@pytest.mark.parametrize(("library", "printed"), [("triton", "collected\n"), ("another", "")])
def test_garbage_collection_at_exit_is_skipped_unless_triton_would_report_leaks(library, printed):
    script = f"""if True:
        import os, sys, types
        from attnwh import __main__, cli

        class Cycle:
            def __del__(self, write=os.write):
                write(1, b"collected\\n")

        module = sys.modules["{library}"] = types.ModuleType("{library}")
        module.cycle = Cycle()
        module.cycle.itself = module.cycle
        cli.main = lambda: None
        __main__.main()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == printed
