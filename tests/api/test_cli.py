import csv
import inspect
import io
import json
import os
import re
import shlex
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from helpers import COMMAND, conllu, files_of, spawn
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

import attnwh
from attnwh.cli import shell

MIXED = """SELECT 'a,"b"' || chr(10) || 'é' AS text, '' AS empty, NULL AS nothing, sum(i) AS total, 0.1::FLOAT AS x,
    'nan'::DOUBLE AS nan, [1, 2] AS list, '{"k": 1}'::JSON AS meta, 2 AS x FROM range(4) AS t (i)"""


def test_ingest_suggests_a_query_that_works(cli, tiny):
    result = cli("ingest", "--model", tiny("bert"), "--limit", 5, "--db", "my data/w.duckdb")
    assert "5 sequences" in result.out
    assert "on disk" in result.out
    assert "char/s" in result.err
    answer = cli(*shlex.split(result.out.split("Try: attnwh ")[1]))
    assert len(answer.out.splitlines()) == 7


def test_formats(cli, shared, tmp_path):
    def ask(*arguments):
        return cli("sql", "--db", shared.path, *arguments).out

    assert list(csv.reader(io.StringIO(ask(MIXED, "--format", "csv")))) == [
        ["text", "empty", "nothing", "total", "x", "nan", "list", "meta", "x"],
        ['a,"b"\né', "", "", "6", "0.1", "nan", "[1, 2]", '{"k": 1}', "2"],
    ]
    assert json.loads(ask(MIXED, "--format", "json")) == [
        {"text": 'a,"b"\né', "empty": "", "nothing": None, "total": 6, "x": pytest.approx(0.1)}
        | {"nan": None, "list": [1, 2], "meta": {"k": 1}, "x_1": 2}
    ]
    ask(MIXED, "-o", "answer.parquet")
    assert pq.read_table(tmp_path / "answer.parquet").to_pylist()[0]["total"] == 6
    assert (
        ask("SELECT 'a' || chr(27) AS word, 1 / 3 AS share") == "word      share\n-----  --------\na\\x1b  0.333333\n"
    )
    assert ask("SELECT ['inf'::DOUBLE] AS x, 'NaN' AS y", "--format", "json") == '[{"x":[null],"y":"NaN"}]\n'
    assert ask("FROM runs WHERE false", "--format", "json") == "[]\n"
    assert ask("SELECT run FROM runs WHERE false", "--format", "csv") == "run\n"
    assert len(json.loads(ask("FROM range(70000)", "--format", "json"))) == 70000


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_results_stream(shared, format):
    command = [*COMMAND, "sql", "--db", shared.path, "--format", format, "FROM range(100000000000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"range" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_querying_imports_no_model_library(shared):
    for arguments in (["--help"], ["ingest", "--help"], ["sql", "FROM head_stats"], ["ls"], ["describe", "edges"]):
        result = spawn(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "ATTNWH_DB": str(shared.path)})
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "duckdb" in imported
        assert imported.isdisjoint({"torch", "transformers", "stanza", "numba"})
        assert arguments[0] != "sql" or imported.isdisjoint({"attnwh.warehouse", "pandas"})


def test_help_lists_each_flag_once_in_groups_that_fit_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("ingest", "--help").out
    groups = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", text, re.MULTILINE))
    flags = {heading: re.findall(r"^  (--[\w-]+)", lines, re.MULTILINE) for heading, lines in groups.items()}
    assert next(iter(flags)) == "Common options"
    assert flags["Common options"][:2] == ["--model", "--corpus"]
    assert max(map(len, flags.values())) <= 12
    keywords = inspect.signature(attnwh.Warehouse.ingest).parameters.keys() - {"self", "tokenizer"} | {"db", "help"}
    listed = [flag for group in flags.values() for flag in group]
    assert sorted(listed) == sorted(f"--{name.replace('_', '-')}" for name in keywords)
    assert max(map(len, text.splitlines())) <= 80


def test_a_query_on_standard_input(cli, shared, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("CREATE TEMP TABLE t AS SELECT 5 AS x;\nFROM t;"))
    assert cli("sql", "--db", shared.path, "--format", "csv").out == "x\n5\n"


def test_the_shell_goes_on_after_an_error_and_keeps_history(shared, capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("FROM nowhere;\rSELECT 'a;\r' AS x,\r6 * 7 AS y;\r.describe heads\r.ls\r.quit\r")
        shell.run(shared.path, None)
    out, err = capfd.readouterr()
    assert "nowhere does not exist" in err
    assert all(text in out for text in ("a;\\n  42", "as circuit papers write them", "bert"))
    assert "FROM nowhere;" in (tmp_path / ".attnwh_history").read_text()


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, tiny):
    """A folder with a warehouse and some files, none of which a mistake may change."""
    folder = tmp_path_factory.mktemp("workplace")
    with attnwh.open(folder / "warehouse.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), limit=1)
    (folder / "bad.conllu").write_text(conllu("a b") + "1\tc\n")
    (folder / "kept.csv").write_text("kept")
    return folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "--model", "TINY", "--run", "x", "--corpus", "absent.conllu"], "absent.conllu"),
        (["ingest", "--model", "TINY", "--replace", "--corpus", "bad.conllu"], "bad.conllu, line 4"),
        (["ingest", "--model", "TINY", "--run", "x", "--device", "cuda:77"], "--device cuda:77"),
        (["ingest", "--model", "TINY", "--limit", "0"], "--limit must be at least 1"),
        (["ingest", "--model", "not a model"], "Give --model an alias"),
        (["ingest", "--model", "./absent"], "not a folder"),
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "SELECT wieght FROM attention", "-o", "kept.csv"], "weight"),
        (["sql", "SELECT if(i < 900000, i, error('late')) FROM range(1000000) t(i)", "-o", "kept.csv"], "late"),
        (["sql", "CREATE TABLE t AS SELECT error('midway')"], "midway"),
        (["sql", ""], "empty"),
        (["sql", "SELECT '\udce9'"], "not UTF-8"),
        (["sql", "DROP VIEW runs"], "attnwh's own"),
        (["sql", "CREATE OR REPLACE VIEW head_stats AS SELECT 1"], "attnwh's own"),
        (["sql", "BEGIN; CREATE TABLE t (x INT); COMMIT"], "Leave out BEGIN"),
        (["sql", "SELECT '101'::BIT"], "Cast it"),
        (["sql", "SELECT INTERVAL 1 DAY", "-o", "x.parquet"], "Cast it"),
        (["ingest", "--model", "TINY", "--corpus", ""], "--corpus is empty"),
        (["ingest", "--model", "TINY", "--replace", "--max-tokens", "2"], "Every input was skipped"),
        (["ingest", "--model", "TINY", "--replace", "--max-tokens", "129"], "Its limit is 128"),
        (["ingest", "--model", "TINY", "--replace", "--layers", "4"], "layers 1 to 3"),
        (["ingest", "--model", "TINY", "--replace", "--heads", "1-5"], "heads 1-1 to 3-4"),
        (["ingest", "--model", "TINY", "--replace", "--heads", "1:2"], "Write it like"),
        (["sql", "FROM runs", "-o", "warehouse.duckdb"], "part of this warehouse"),
        (["sql", "FROM runs", "--db", "absent.duckdb"], "attnwh ingest"),
        (["describe", "head_stat"], "head_stats"),
        (["drop", "nothing"], "attnwh ls"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, workplace, tiny, monkeypatch, arguments, message):
    monkeypatch.chdir(workplace)
    before = files_of(workplace)
    result = cli(*(tiny("bert") if argument == "TINY" else argument for argument in arguments))
    assert (result.code, result.out) == (1, "")
    assert message in result.err
    assert files_of(workplace) == before


def test_duckdb_draws_no_progress_bar_among_the_results(shared):
    query = "SELECT current_setting('enable_progress_bar') AS bar"
    assert spawn("sql", "--db", shared.path, "--format", "csv", query).stdout == "bar\nfalse\n"
