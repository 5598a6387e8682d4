"""The notes and hints on a user's query, and `describe`."""

import re

import pytest
import tiny_media
from helpers import tuples, unpack_release

import attnwh
from attnwh import AttnwhError
from attnwh.queries.describe.topics import OTHERS, by_topic
from attnwh.queries.library import entries, public_entries


@pytest.fixture(scope="module")
def partial(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("needs") / "warehouse.duckdb") as warehouse:
        for run, options in {
            "whole": {"layers": "1,3"},
            "sparse": {"top_k": 2},
            "bare": {"no_attention": True},
        }.items():
            warehouse.ingest(tiny("bert"), limit=2, run=run, **options)
        warehouse.sql("CREATE VIEW mine AS FROM edges; CREATE VIEW outer_one AS FROM mine WHERE layer = 1")
        warehouse.sql("CREATE VIEW shares AS SELECT run, attention FROM relative_position")
        yield warehouse


@pytest.fixture
def notes(partial, capfd):
    def of(query, parameters=None):
        capfd.readouterr()
        partial.sql(query, parameters)
        return capfd.readouterr().err

    return of


NOTED = {
    "FROM edges": "bare sparse",
    'from MAIN."Attention"': "bare sparse",
    "FROM heads AS h, attention AS a WHERE a.run = h.run AND a.seq = 0 AND a.head = h.head": "bare sparse",
    "FROM edges WHERE run = 'whole'": "",
    "FROM edges WHERE 'sparse' = run AND deprel IS NULL": "sparse",
    "FROM edges WHERE run IN ('whole', 'bare')": "bare",
    "FROM edges WHERE run IN ['whole', 'bare']": "bare",
    "FROM edges WHERE run = 'whole' AND (layer = 1 OR src_form != 'a')": "",
    "FROM edges WHERE run = 'whole' OR layer = 2": "bare sparse",
    "FROM edges WHERE run > 'whole'": "bare sparse",
    "SELECT run = 'whole' FROM edges": "bare sparse",
    "FROM edges WHERE run = 'whole' UNION ALL FROM edges": "bare sparse",
    "FROM heads WHERE run = 'whole' AND layer IN (SELECT layer FROM edges)": "bare sparse",
    "FROM edges AS a JOIN edges AS b USING (layer, head, seq, src, dst) WHERE a.run = 'whole'": "bare sparse",
    "WITH e AS (FROM edges) FROM (FROM e) WHERE run = 'sparse'": "sparse",
    "FROM (SELECT 'whole' AS run, weight FROM edges) WHERE run = 'whole'": "bare sparse",
    "FROM (SELECT run FROM heads UNION ALL SELECT 'all' FROM edges) WHERE run = 'all'": "bare sparse",
    "FROM (SELECT * REPLACE ('whole' AS run) FROM edges) WHERE run = 'whole'": "bare sparse",
    "FROM (SELECT src_form FROM edges) AS t(run) WHERE run = 'whole'": "bare sparse",
    "WITH e(run, other) AS (SELECT 'whole', run FROM edges) FROM e WHERE run = 'whole'": "bare sparse",
    "FROM (SELECT avg(weight) FROM edges), runs WHERE run = 'whole'": "bare sparse",
    "FROM (SELECT runs.run, weight FROM runs, edges) WHERE run = 'whole'": "bare sparse",
    "FROM (SELECT e.run, avg(weight) FROM edges AS e GROUP BY ALL) WHERE run = 'sparse'": "sparse",
    "FROM heads AS h JOIN edges USING (run, layer, head) WHERE h.run = 'whole'": "",
    "FROM edges JOIN heads USING (run, layer, head), runs AS r WHERE r.run = 'whole'": "bare sparse",
    "FROM edges WHERE run = 'whole' OR (run = 'bare' AND layer = 1)": "bare",
    "FROM query_table(edges)": "bare sparse",
    "WITH edges AS (SELECT 1) FROM edges": "",
    "SELECT attention, 'edges' FROM relative_position -- not FROM edges": "",
    "FROM head_means('edges', 'weight')": "bare sparse",
    "WITH e AS (FROM edges WHERE run = 'sparse') FROM head_means('e', 'weight')": "sparse",
    "FROM query_table('edges')": "bare sparse",
    "FROM query('FROM edges')": "bare sparse",
    "FROM outer_one": "bare sparse",
    "FROM outer_one WHERE run = 'bare'": "bare",
    "FROM shares": "",
    "COPY (FROM edges WHERE run = 'sparse' AND dst_form != 'é)') TO 'out.csv'": "sparse",
    "COPY edges TO 'out.csv'": "bare sparse",
    "CREATE OR REPLACE TEMP TABLE t AS SELECT attention FROM relative_position; FROM t": "",
    "SELECT 1; PIVOT edges ON layer USING avg(weight) GROUP BY run": "bare sparse",
}


@pytest.mark.parametrize("query", NOTED)
def test_a_query_notes_the_runs_that_it_leaves_out_and_no_others(notes, query):
    assert re.findall(r"(?:Left out of|missing from) \w+: Run (\w+)", notes(query)) == NOTED[query].split()


def test_a_note_says_whether_a_run_lacks_all_its_rows_or_only_some(partial, notes):
    assert re.findall(r"\w[\w ]+ edges: Run \w+", notes("FROM edges")) == [
        "Left out of edges: Run bare",
        "Rows or values are missing from edges: Run sparse",
    ]
    assert tuples(partial, "SELECT DISTINCT run FROM edges WHERE run IN ('bare', 'sparse')") == [("sparse",)]


def test_an_export_notes_the_runs_that_a_named_relation_leaves_out(partial):
    def noted(**options):
        report = partial.export("edges.csv", relation="edges", replace=True, **options)
        return re.findall(r"(Left out of|missing from) edges: Run (\w+)", str(report))

    assert noted() == [("Left out of", "bare"), ("missing from", "sparse")]
    assert noted(run=["whole", "bare"]) == [("Left out of", "bare")]
    assert noted(run="whole") == []


def test_the_timing_views_note_only_a_run_that_lacks_a_timed_words_row(warehouse, media_model, tmp_path, capfd):
    tiny_media.write_sound(tmp_path / "a.wav", 0.5, [(0.1, 0.2, "so"), (0.2, 0.4, "it")])
    for run, rows in {"both": 3, "one": 2}.items():  # the last row is that of the end token
        warehouse.ingest(media_model("whisper"), corpus="a.wav", lang="en", from_last=rows, run=run)
    capfd.readouterr()
    assert tuples(warehouse, "SELECT DISTINCT run, n FROM timing_probe ORDER BY run") == [("both", 2), ("one", 1)]
    assert re.findall(r"Rows or values are missing from timing_probe: Run (\w+)", capfd.readouterr().err) == ["one"]
    assert tuples(warehouse, "SELECT run FROM left_out WHERE relation = 'timing_probe'") == [("one",)]


def test_a_parameter_selects_a_run_too(notes):
    assert notes("FROM edges WHERE layer = ? AND run = ?", [1, "whole"]) == ""
    assert re.findall(r"Run (\w+)", notes("FROM edges WHERE run IN $runs", {"runs": ["whole", "bare"]})) == ["bare"]


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("FROM head_stats WHERE run = 'whol'", "There is no run 'whol'. Did you mean 'whole'?"),
        ("SELECT count(*) FROM words WHERE run IN ('whole', 'x')", "There is no run 'x'. `attnwh ls` lists them."),
        ("FROM heads WHERE run = 'whole' OR run = 'x'", "There is no run 'x'."),
        ("FROM head_stats WHERE layer = 0", "for layer 0 in any run. The stored layers are 1 to 3. Layers and heads"),
        ("FROM focus WHERE run = 'whole' AND layer = 2", "for layer 2 in run whole. The stored layers are 1, 3."),
        ("FROM heads WHERE layer = '9'", "for layer 9 in any run."),
        ("FROM heads WHERE layer = 1 AND head = 9", "for head 9 in any run. The stored heads are 1 to 4."),
    ],
)
def test_a_query_for_what_does_not_exist_gets_a_hint(notes, query, hint):
    (line,) = notes(query).splitlines()
    assert hint in line


def test_other_empty_answers_get_no_hint(notes):
    assert notes("FROM focus WHERE run = 'whole' AND layer = 3 AND seq = 99") == ""
    assert notes("FROM (SELECT 'a' AS run, 1 AS layer) WHERE run = 'b' AND layer = 9") == ""


def test_the_hint_for_hidden_states_counts_the_embeddings_as_layer_0(warehouse, tmp_path, capfd):
    unpack_release(6, tmp_path)
    assert len(warehouse.sql("FROM layer_points WHERE layer = 0")) > 0
    capfd.readouterr()
    assert len(warehouse.sql("FROM layer_points WHERE layer = 0 AND seq = 999")) == 0
    assert capfd.readouterr().err == ""
    warehouse.sql("FROM layer_points WHERE layer = 9")
    assert capfd.readouterr().err == "layer_points has no rows for layer 9 in any run. Its layers are 0 to 2.\n"


def test_no_placeholder_is_left_in_any_relation():
    assert [name for name, entry in entries().items() if re.search(r"\$[a-z]", entry.sql)] == []


def test_describe_lists_each_public_name_once_and_ten_first(warehouse):
    sections = warehouse.describe().split("\n\n")
    listed = [re.findall(r"^  (\w+)", section, re.MULTILINE) for section in sections]
    assert (sections[0].splitlines()[0], len(listed[0])) == ("Start here", 10)
    assert sorted(name for names in listed for name in names) == sorted(public_entries())
    assert [entry.name for entry in by_topic()[OTHERS] if entry.kind == "macro"] == []


def test_describe_says_what_a_relation_needs(warehouse):
    assert "--from-span" in warehouse.describe("pos_probe")
    assert "`distance` needs attention within one text" in " ".join(warehouse.describe("head_stats").split())
    assert "may change in any release" in " ".join(warehouse.describe("internal.reaches").split())


def test_describe_searches_names_columns_and_descriptions(warehouse, cli):
    def found(text):
        return re.findall(r"^  (\w+)", warehouse.describe(search=text), re.MULTILINE)

    assert found("Induction")[:1] == ["head_types"]
    assert "head_sequences" in found("induction")
    assert "runs" not in found("induction")
    assert found("interval")[0] == "confidence_interval"
    assert "head_stats" in found("interval")
    assert "wilson_interval" not in found("interval")
    assert found("word frequency") == ["word_frequency"]
    assert found("Chuang") == ["lookback", "span_totals"]
    assert "No relation" in warehouse.describe(search="zebra")
    assert "induction_stderr" in cli("describe", "--search", "induction").out
    for arguments in ({"search": " "}, {"name": "runs", "search": "model"}):
        with pytest.raises(AttnwhError, match="--search"):
            warehouse.describe(**arguments)
