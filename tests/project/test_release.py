"""What every later version must keep: each release's public names and warehouse. `released/` only ever grows."""

import inspect
import json
import lzma
import re

import duckdb
import pytest
import transformers
import typer.main
from helpers import ROOT, tuples, unpack_release

import attnwh
from attnwh.analyses import Analyses
from attnwh.cli.commands import app
from attnwh.queries import describe
from attnwh.queries.library import entries, public_entries
from attnwh.queries.stored_intervals import ESTIMATES

RELEASED = ROOT / "tests" / "released"
# Baselines that ignored how many tokens a word has. test_baselines.py holds the old warehouse's to the right values.
CORRECTED = {
    "positions": ["uniform_received"],
    "token_attention": ["uniform"],
    "special_attention": ["uniform"],
    "pos_attention": ["uniform", "lift"],
    "span_attention": ["uniform"],
}
# What took unequal documents for equal ones. test_intervals.py and test_views.py hold these to the right values.
OF_ERRORS = re.compile(r"(.*_)?(stderr|df|ci_low|ci_high)")


def public_names():
    names = {f"python attnwh.{name}" for name in attnwh.__all__}
    for cls in (attnwh.Warehouse, attnwh.Result, Analyses):
        for name, member in vars(cls).items():
            if not name.startswith("_"):
                names.add(f"python {cls.__name__}.{name}")
                parameters = inspect.signature(member).parameters.values() if callable(member) else []
                for place, p in enumerate(parameters):
                    where = "keyword" if p.kind == p.KEYWORD_ONLY else place
                    names.add(f"python {cls.__name__}.{name} {p.name} {where}")
    pending = [("attnwh", typer.main.get_command(app))]
    while pending:
        path, command = pending.pop()
        names |= {f"command {path}", *(f"command {path} {flag}" for p in command.params for flag in p.opts)}
        pending += [(f"{path} {name}", sub) for name, sub in getattr(command, "commands", {}).items()]
    for entry in public_entries().values():
        names |= {
            f"sql {entry.signature}",
            "sql " + re.sub(r", \w+ := [^,)]+", "", entry.signature),  # as called without what is optional
            *(f"sql {entry.name}.{name} {kind}" for name, kind, _ in describe.columns(entry)),
        }
    return names


def answers(warehouse, relations):
    """Each relation's row count, and the total of each numeric column."""
    found = {}
    for name in relations:
        frame = warehouse.sql(f"FROM {entries()[name].full_name}").pl()
        found[name] = {"rows": len(frame)} | {c.name: float(c.sum()) for c in frame if c.dtype.is_numeric()}
    return found


def unpack_export(format, folder):
    exported = lzma.decompress((RELEASED / f"export-{format}.duckdb.xz").read_bytes())
    (folder / "export.duckdb").write_bytes(exported)
    return exported


def test_no_released_name_is_gone():
    lists = [set(path.read_text(encoding="utf-8").splitlines()) for path in RELEASED.glob("names*.txt")]
    assert len(lists) >= 3
    assert without_defaults(set().union(*lists)) - without_defaults(public_names()) == set()


def without_defaults(names):
    return {re.sub(r" := [^,)]+", " :=", name) for name in names}


def test_a_warehouse_of_3_0_opens_whole_replays_and_takes_new_runs(warehouse, tiny, tmp_path):
    unpack_release(7, tmp_path)
    expected = json.loads((RELEASED / "format-7.json").read_text())
    for name, found in answers(warehouse, expected).items():
        totals = {column: found[column] for column in expected[name]}
        assert totals == pytest.approx(expected[name], 1e-5, 1e-5, nan_ok=True), name
    effects = "SELECT effect FROM head_patching ORDER BY layer, head"
    stored = warehouse.sql(effects).pl()["effect"].to_list()
    warehouse.patch("clean", "corrupt", model=tmp_path / "gpt2")
    assert warehouse.sql(effects).pl()["effect"].to_list() == pytest.approx(stored, abs=1e-4)
    warehouse.ingest(tiny("gpt2"), limit=2, run="new")
    assert warehouse.verify().runs == expected["runs"]["rows"] + 1


def test_a_scorer_of_3_0_gives_the_scores_that_it_gave(tmp_path):
    unpack_release(7, tmp_path)
    scored = json.loads((tmp_path / "scored.json").read_text())
    scorer = attnwh.Scorer.load(tmp_path / "cite.json", model=tmp_path / "gpt2")
    assert scorer(scored["rows"])["score"].to_list() == pytest.approx(scored["scores"], abs=1e-5)


def test_a_warehouse_of_2_0_opens_whole_and_takes_new_runs(warehouse, tiny, tmp_path):
    unpack_release(6, tmp_path)
    expected = json.loads((RELEASED / "format-6.json").read_text())
    for name, found in answers(warehouse, expected).items():
        totals = {column: total for column, total in expected[name].items() if not OF_ERRORS.fullmatch(column)}
        if name == "left_out":
            # It also names sparse weights, ratios of attached spans, the probe's errors and the MLPs' direct effects.
            totals["rows"] += 6
            totals["rows"] += 2  # the runs that cannot be matched
            totals["rows"] += 2  # `pointing` and its sequences, for the run with attached spans
        assert {column: found[column] for column in totals} == pytest.approx(totals, 1e-5, 1e-5), name
    warehouse.ingest(tiny("gpt2"), limit=2, run="new")
    assert warehouse.verify().runs == expected["runs"]["rows"] + 1


@pytest.mark.parametrize("format", [1, 6, 7])
def test_an_earlier_export_gives_the_figures_that_its_warehouse_now_gives(format, warehouse, tmp_path):
    """Each file is what that release exported of its own warehouse."""
    unpack_release(format, tmp_path)
    exported = unpack_export(format, tmp_path)
    relations = ["head_metrics", "token_attention", "head_similarity", "pruning_curve", "heads", "analyses", "spans"]
    with attnwh.open("export.duckdb") as export:
        for name, found in answers(export, relations).items():
            assert found == pytest.approx(answers(warehouse, [name])[name], 1e-5, 1e-5), name
        for name in ESTIMATES:
            assert export.sql(f"FROM {name}").arrow().column_names == warehouse.sql(f"FROM {name}").arrow().column_names
        assert export.plot("pruning").data.num_rows > 0
    assert (tmp_path / "export.duckdb").read_bytes() == exported


@pytest.mark.parametrize("format", [1, 6])
def test_an_earlier_export_that_cannot_be_brought_up_to_date_says_so(format, tmp_path, capfd):
    unpack_export(format, tmp_path)
    with duckdb.connect("export.duckdb") as partial:
        partial.execute("DROP VIEW edges")
    with attnwh.open("export.duckdb") as export:
        export.sql("FROM runs")
    assert "Export them again" in capfd.readouterr().err


def test_a_format_1_warehouse_opens_whole_and_takes_new_runs(warehouse, tiny, tmp_path):
    unpack_release(1, tmp_path)
    expected = json.loads((RELEASED / "format-1.json").read_text())
    found = answers(warehouse, expected)
    for name, totals in expected.items():
        totals = {column: total for column, total in totals.items() if column not in CORRECTED.get(name, ())}
        totals = {column: total for column, total in totals.items() if not OF_ERRORS.fullmatch(column)}
        assert {column: found[name][column] for column in totals} == pytest.approx(totals, rel=1e-5, abs=1e-5), name
    assert tuples(warehouse, "FROM my_notes") == [("kept",)]
    assert tuples(warehouse, "SELECT 1 FROM duckdb_functions() WHERE function_name = 'stderr_from_sums'") == []
    for figure in ("coref", "edge-probes"):
        assert warehouse.plot(figure, output="figure.svg").data.num_rows > 0
    warehouse.analyze.similarity("bert")
    model = tiny("bert", transformers.AutoModelForMaskedLM, num_hidden_layers=2, num_attention_heads=2)
    warehouse.ablate("sparse", model=model)  # which replays its input
    assert tuples(warehouse, "SELECT count(*) FROM head_ablation WHERE run = 'sparse' AND loss_change != 0") == [(4,)]
    warehouse.ingest(tiny("gpt2"), limit=2, run="new")
    assert warehouse.verify().runs == expected["runs"]["rows"] + 1
