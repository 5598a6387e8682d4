"""A run with --no-focus beside the same run with everything: each relation is exact, or leaves it out with a reason."""

from pathlib import Path

import families
import pytest
from browsing import opened, visit
from helpers import tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.explorer.panels import sequence
from attnwh.explorer.panels.heads import card
from attnwh.explorer.panels.reader import PanelReader
from attnwh.ingest.corpus.reading import DEMO
from attnwh.queries.library import public_entries

MEASURE = """SELECT layer, head, seq, max(weight) AS peak, max(received) AS most
    FROM attention JOIN focus USING (layer, head, seq) WHERE idx = dst GROUP BY ALL"""
PAIRS = [{"text": "so it is", "text_pair": "is it so"}, {"text": "of it", "text_pair": "it is"}]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny, translator):
    folder = tmp_path_factory.mktemp("light")
    (links := folder / "links").write_text("0-2 1-1 2p0\n1-0\n")
    with attnwh.open(folder / "warehouse.duckdb") as warehouse:
        for size, options in {"full": {"precision": "float32"}, "light": {"no_focus": True}}.items():
            warehouse.ingest(tiny("bert"), corpus=DEMO, limit=30, measure=MEASURE, run=f"{size}_parsed", **options)
            pairs = options | {"corpus": PAIRS, "annotator": "none"}
            warehouse.ingest(tiny("gpt2"), run=f"{size}_spans", **pairs)
            warehouse.ingest(translator("t5"), stack="cross", run=f"{size}_cross", **pairs)
        warehouse.annotate("full_cross", links=links)
        yield warehouse


@pytest.fixture(scope="module")
def one_thread(stored):
    """The same warehouse, where sums agree to the last bit. Several threads would add their terms in any order."""
    with attnwh.open(stored.path) as warehouse:
        warehouse.sql("SET threads = 1")
        yield warehouse


def rows_of(warehouse, relation, run):
    found = tuples(warehouse, f"SELECT * EXCLUDE (run) FROM {relation} WHERE run = ? ORDER BY ALL", [run])
    return [tuple(round(cell, 9) if isinstance(cell, float) else cell for cell in row) for row in found]


def test_every_relation_is_exact_or_left_out(stored, one_thread):
    query = "SELECT table_name FROM duckdb_columns() WHERE column_name = 'run' AND database_name = 'warehouse'"
    relations = {name for (name,) in tuples(stored, query)} & public_entries().keys()
    left_out = {row[:2]: row[2] for row in tuples(stored, "SELECT relation, run, reason FROM left_out")}
    exact = set()
    for relation in sorted(relations - {"runs", "left_out", "analyses", "links", "head_metrics"}):
        for run in (run for (run,) in tuples(stored, f"SELECT DISTINCT run FROM {relation}") if "full" in run):
            light = run.replace("full", "light")
            rows = rows_of(one_thread, relation, light)
            if (relation, light) in left_out:
                assert rows == [], relation
                assert "--no-focus" in left_out[relation, light]
            else:
                assert rows == rows_of(one_thread, relation, run), relation
                exact.add(relation)
    assert {"head_sequences", "head_types", "span_attention", "own_measures", "layer_means", "dependents"} < exact
    assert {("focus", "light_parsed"), ("dependency_probe", "light_parsed")} < left_out.keys()
    light, full = (set(rows_of(one_thread, "head_metrics", f"{size}_parsed")) for size in ("light", "full"))
    assert set() < light < full
    assert stored.verify().runs == 6


@pytest.mark.parametrize(
    "call",
    [
        "lookback('{}_spans', 'second', 'first')",
        "span_ranking('{}_spans', 'second', 'first')",
        "compare_groups('{}_parsed', 'label', 'expository', 'conversational', 'peak')",
        "compare_runs('full_parsed', '{}_parsed', 'entropy')",
    ],
)
def test_macros_over_sequences_are_exact(one_thread, call):
    full, light = (
        tuples(one_thread, f"SELECT COLUMNS(lambda c: c != 'run') FROM {call.format(size)} ORDER BY ALL")
        for size in ("full", "light")
    )
    assert light == full != []


def test_what_needs_words_or_weights_refuses_by_the_flags_name(stored):
    queries = [
        "retrieval_heads('light_spans', 'second', 'first')",
        "retrieval_sequences('light_spans', 'second', 'first')",
    ]
    queries += ["attention_budget('light_spans', 0.9)", "token_to_token('light_spans', 'so', 'it')"]
    queries += [
        "compare_best_heads('full_parsed', 'light_parsed')",
        "compare_best_heads('light_parsed', 'full_parsed')",
        "compare_words('full_parsed', 'light_parsed', ['the'])",
        "compare_words('light_parsed', 'full_parsed', ['the']) WHERE layer = 1",
    ]
    for query in queries:
        with pytest.raises(AttnwhError, match="--no-focus"):
            stored.sql(f"FROM {query}")
    for call in (
        *(getattr(stored.analyze, name) for name in ("variability", "similarity", "coref", "parse")),
        lambda run: stored.matrix(run, 0),
        lambda run: stored.show(run, 0),
        lambda run: sequence.focus(PanelReader(stored._session), run, 0, "1-1"),
        lambda run: stored.plot("relation-heads", run=run),
        lambda run: stored.annotate("light_cross", links=stored.path.with_name("links")),
        lambda run: stored.ingest(like=run, run="sparse", top_k=2),
    ):
        with pytest.raises(AttnwhError, match="--no-focus"):
            call("light_parsed")


def test_the_explorers_panels_say_what_the_run_lacks(stored):
    reader = PanelReader(stored._session)
    assert "--no-focus" in card.tokens(reader, "light_parsed", "2-3")["problem"]
    assert [sequence.sequence(reader, f"{size}_parsed", 0)["has_focus"] for size in ("full", "light")] == [True, False]


def test_the_remedy_works_with_like(reused, tiny):
    reused.ingest(tiny("bert"), limit=2, no_focus=True)
    reused.ingest(like="bert", no_attention=True, run="larger")
    assert tuples(reused, "SELECT DISTINCT run FROM focus") == [("larger",)]


def test_the_list_of_runs_tells_no_focus_from_no_attention(reused, tiny):
    for size in ("no_attention", "no_focus"):
        reused.ingest(tiny("bert"), limit=2, run=size, **{size: True})
    listed = [(row["run"], row["stored"], row["notes"]) for row in reused.ls().rows()]
    assert listed == [("no_attention", "none", ""), ("no_focus", "none", "--no-focus")]


def test_a_query_notes_the_run_that_it_leaves_out(stored, capfd):
    stored.sql("FROM pos_attention WHERE run LIKE '%parsed'")
    assert "Left out of pos_attention: Run light_parsed was ingested with --no-focus" in capfd.readouterr().err


def test_the_report_has_cards_with_examples(stored, browser):
    page = browser.new_page()
    page.goto(stored.report(run="light_parsed").absolute().as_uri() + "#findings?run=light_parsed&head=2-3")
    page.wait_for_selector("dialog .example")
    assert "no weights to draw" in page.inner_text("dialog")


def test_the_explorer_marks_only_a_run_without_focus(stored, browser):
    with stored.ui(no_browser=True) as explorer, opened(browser, f"{explorer.url}#runs?run=light_parsed") as page:
        assert "--no-focus" in page.inner_text("#holdings dl")
        other = value(stored, "SELECT min(run) FROM focus")
        assert "--no-focus" not in visit(page, f"runs?run={other}").inner_text("#holdings dl")


def test_a_run_takes_at_most_150_bytes_for_each_head_and_sequence(reused):
    model = families.make("llama", num_attention_heads=32, num_key_value_heads=8, num_hidden_layers=4)
    options = {"tokenizer": families.tokenizer(), "limit": 200, "no_focus": True, "run": "r"}
    estimate, done = reused.ingest(model, dry_run=True, **options), reused.ingest(model, **options)
    assert done.bytes / value(reused, "SELECT count(*) FROM head_sequences") <= 150
    assert estimate.bytes == pytest.approx(done.bytes, rel=0.5)
    assert {path.name for path in Path(reused._folder.run_path("r")).iterdir()}.isdisjoint({"focus", "attention"})
