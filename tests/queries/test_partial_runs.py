"""Runs with windows, learned sinks or chosen rows, made in small blocks. Every view is exact, or leaves the run out."""

from dataclasses import replace

import families
import numpy as np
import pytest
import reference
import tiny as checkpoints
import transformers
from helpers import assert_rows, stored_matrix, tuples, value
from reference import averaged, clustered, mean, predict
from scipy.spatial.distance import jensenshannon

import attnwh
from attnwh import AttnwhError
from attnwh.ingest.corpus.reading import DEMO
from attnwh.ingest.extract import spool
from attnwh.models.tap import blocks

LIMIT = 20
RUNS = {  # each with its family, and how many of the last rows it keeps
    "sinks": ("gpt_oss", None),
    "local": ("modernbert", None),
    "chunks": ("llama4_text", None),
    "last": ("gemma2", 3),
    "local_last": ("modernbert", 2),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The warehouse, and for each run and head its sentences by the plain reference."""
    folder, plain = tmp_path_factory.mktemp("partial"), {}
    with attnwh.open(folder / "warehouse.duckdb") as warehouse, pytest.MonkeyPatch.context() as patch:
        for name, size in {"CPU_CELLS": 900, "GPU_CELLS": 900, "FEWEST_ROWS": 3}.items():
            patch.setattr(blocks, name, size)
        patch.setattr(spool, "MOST_BYTES", 1000)
        for run, (family, last) in RUNS.items():
            causal = family in families.CAUSAL  # whose tokens two words may share
            tokenizer = checkpoints.byte_level(transformers.GPT2Tokenizer, ["<|endoftext|>"]) if causal else None
            model = families.make(family, vocab_size=len(tokenizer or families.tokenizer()))
            families.save(model, folder / run, tokenizer)
            warehouse.ingest(folder / run, limit=LIMIT, precision="float32", from_last=last)
            corpus = reference.sentences(folder / run, DEMO, limit=LIMIT)
            plain[run] = list(reference.heads([replace(s, last=last) for s in corpus]))
        yield warehouse, plain


@pytest.fixture(params=RUNS)
def known(stored, request):
    return stored[0], request.param, stored[1][request.param]


def test_the_weights_and_focus(known):
    warehouse, run, heads = known
    expected = {
        (layer, head, s.seq, i, j): [a[i, j]]
        for layer, head, matrices in heads
        for s, a in matrices
        for i in s.rows
        for j in range(i + 1 if s.causal else s.n)
    }
    assert_rows(warehouse, f"SELECT * EXCLUDE (run) FROM attention WHERE run = '{run}'", expected, 5)

    def focus(s, a, i):
        row = reference.entropy(a[i]), a[i] @ (np.arange(s.n) - i), s.parents[i] and a[i, s.parents[i]], 1 - a[i].sum()
        row += predict(s, a, i, "any"), predict(s, a, i, "word"), a[i].max()
        return *(row if i in s.rows else [None] * 7), a[s.rows, i].sum(), predict(s, a, i, "reverse")

    expected = {(*key, s.seq, i): focus(s, a, i) for *key, matrices in heads for s, a in matrices for i in range(s.n)}
    columns = "entropy, distance, parent_weight, absorbed, top_any, top_word, top_weight, received, top_giver"
    assert_rows(warehouse, f"SELECT layer, head, seq, idx, {columns} FROM focus WHERE run = '{run}'", expected, 4, 1e-4)
    assert (value(warehouse, f"SELECT min(absorbed) FROM focus WHERE run = '{run}'") > 0) == (run == "sinks")
    assert warehouse.verify(run).runs == 1


def test_the_measures_and_their_baselines(known):
    warehouse, run, heads = known
    found = {(*key, s.seq): reference.measures(s, a) for *key, matrices in heads for s, a in matrices}
    query = f"SELECT * EXCLUDE (run) FROM head_measures WHERE run = '{run}'"
    assert_rows(warehouse, query, {key: row.values() for key, row in found.items()}, 3)
    even = {layer: [reference.measures(s, s.uniform) for s, _ in matrices] for layer, _, matrices in heads}
    expected = {
        (layer, name): [uniform]
        for layer, rows in even.items()
        for name in rows[0]
        if (uniform := mean(row[name] for row in rows if row[name] is not None)) is not None
    }
    assert_rows(warehouse, f"SELECT layer, metric, uniform FROM layer_means WHERE run = '{run}'", expected, 2)
    query = f"SELECT DISTINCT layer, 'entropy', entropy_uniform FROM head_stats WHERE run = '{run}'"
    assert_rows(warehouse, query, {key: row for key, row in expected.items() if key[1] == "entropy"}, 2)
    assert len({row[0] for key, row in expected.items() if key[1] == "entropy"}) == 2


def test_shares_and_their_baselines(known):
    warehouse, run, heads = known

    def share(s, a, wanted):
        return a[np.ix_(s.rows, wanted)].sum() / len(s.rows)

    def to_the(s, a):
        return share(s, a, np.array(s.forms) == "the") if "the" in s.forms else None

    def stop_to_the(s, a):
        stops = [i for i in s.rows if s.forms[i] == "."]
        return a[np.ix_(stops, np.array(s.forms) == "the")].sum() / len(stops) if stops and "the" in s.forms else None

    figures = "SELECT layer, head, attention, sequences, stderr, uniform FROM"
    for query, formula in {
        f"{figures} token_attention WHERE run = '{run}' AND form = 'the'": to_the,
        f"{figures} token_to_token('{run}', '.', 'the')": stop_to_the,
        f"{figures} relative_position_at('{run}', -3)": lambda s, a: reference.offset(s, a, -3),
        f"{figures} relative_position WHERE run = '{run}' AND delta = -3": lambda s, a: reference.offset(s, a, -3),
        f"{figures.replace('attention', 'share')} pos_attention WHERE run = '{run}' AND upos = 'NOUN'": (
            lambda s, a: share(s, a, np.array(s.upos) == "NOUN")
        ),
    }.items():
        expected = {tuple(key): averaged(matrices, formula, "relative" not in query) for *key, matrices in heads}
        assert_rows(warehouse, query, expected, 2)


def test_a_window_limits_what_a_probe_can_reach(stored):
    warehouse, plain = stored
    expected = {}
    for layer, head, matrices in plain["local"]:
        arcs = [(s, a, i) for s, a in matrices for i in s.real if s.parents[i]]
        for rule in ("word", "reverse"):
            reached = (s.parents[i] in s.sees(i) if rule == "word" else i in s.sees(s.parents[i]) for s, _, i in arcs)
            expected[layer, head, rule] = (
                mean(predict(s, a, i, rule) == s.parents[i] for s, a, i in arcs),
                mean(reached),
            )
    query = """SELECT layer, head, rule, accuracy, reachable FROM dependency_probe
        WHERE run = 'local' AND relation = 'all' AND rule != 'any'"""
    assert_rows(warehouse, query, expected, 3)
    assert value(warehouse, "SELECT count(*) FROM best_dependency_heads WHERE run = 'local' AND relation = 'all'") == 3


def test_variability_and_divergence_with_windows_and_sinks(stored):
    warehouse, plain = stored
    warehouse.analyze.variability("sinks")
    warehouse.analyze.similarity("sinks")

    def variability(matrices):
        cells = [(s, {(i, j): a[i, j] for i in range(s.n) for j in range(i + 1)}) for s, a in matrices]
        means = {key: mean(own[key] for _, own in cells if key in own) for _, each in cells for key in each}
        return clustered((s.doc, sum(abs(w - means[key]) for key, w in own.items())) for s, own in cells)[0]

    expected = {
        (layer, head): (variability(matrices), variability([(s, s.uniform) for s, _ in matrices]))
        for layer, head, matrices in plain["sinks"][::4]
    }
    assert_rows(warehouse, "SELECT layer, head, variability, uniform FROM head_variability WHERE head = 1", expected, 2)
    p, q = ([np.c_[a, 1 - a.sum(1)] for _, a in plain["sinks"][n][2]] for n in (0, 5))
    jsd = mean((jensenshannon(a, b, 2, axis=1) ** 2).mean() for a, b in zip(p, q, strict=True))
    query = "SELECT jsd FROM head_similarity WHERE (layer, head, other_layer, other_head) = (1, 1, 2, 2)"
    assert value(warehouse, query) == pytest.approx(jsd, abs=1e-5)


def test_left_out_says_exactly_which_views_lack_a_run(stored):
    warehouse, _ = stored
    query = "SELECT table_name FROM duckdb_columns() WHERE column_name = 'run' AND database_name = 'warehouse'"
    query += " AND schema_name = 'main'"
    lacking = {
        name
        for (name,) in tuples(warehouse, query)
        if tuples(warehouse, f"SELECT DISTINCT run FROM {name} WHERE run LIKE 'local%'") == [("local",)]
    }
    listed = {name for (name,) in tuples(warehouse, "SELECT relation FROM left_out WHERE run = 'local_last'")}
    of_analyses = {name for name in listed if not value(warehouse, f"SELECT count(*) FROM {name} WHERE run = 'local'")}
    assert lacking == listed - of_analyses
    assert {"head_coref", "parse_probe"} < of_analyses
    assert tuples(warehouse, "SELECT DISTINCT run FROM left_out ORDER BY run") == [
        ("last",),
        ("local_last",),
        ("sinks",),
    ]


@pytest.mark.parametrize(
    ("figure", "runs", "message"),
    [
        (
            "variability",
            ["last"],
            r"in last\. Left out .* needs all its rows\. Ingest it without those flags\..*variability --run RUN",
        ),
        ("parse", ["local", "last"], r"Run last was .* five documents .* analyze parse --run RUN"),
        ("change", ["local"], r"in local\. .* analyze change --run RUN --base-run BASE_RUN"),
        ("cls-entropy", ["local_last"], "Over the rows chosen by --from-span or --from-last only"),
    ],
)
def test_a_figure_without_data_gives_its_own_runs_reasons(stored, figure, runs, message):
    with pytest.raises(AttnwhError, match=message):
        stored[0].plot(figure, run=runs)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({}, ""),
        ({"layers": "2"}, "--layers or --heads: only the chosen heads are stored"),
        ({"heads": "1-2"}, "--layers or --heads: only the chosen heads are stored"),
        ({"mask": "1-2"}, "--mask"),
        ({"random_init": True}, "--random-init"),
    ],
)
def test_the_list_of_runs_notes_a_run_that_is_not_the_whole_trained_model(warehouse, tiny, options, note):
    warehouse.ingest(tiny("bert"), limit=2, **options)
    assert [row["notes"] for row in warehouse.ls().rows()] == [note]


def test_no_jsd_is_suggested_for_effective_attention(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=3, kind="effective")
    with pytest.raises(AttnwhError, match=r"head_map: Run \S+ has effective attention.* Use another --kind\."):
        warehouse.plot("head-map")


def test_a_query_notes_the_runs_that_it_leaves_out(stored, cli):
    def noted(query):
        return cli("sql", query, "--db", stored[0].path).err

    assert "pos_probe: Run last was ingested with --from-span or --from-last (last 3)" in noted("from pos_probe")
    assert "Run last" not in noted("FROM pos_probe WHERE run = 'local_last'") != ""
    assert noted("FROM head_change WHERE run = 'local' AND jsd IS NOT NULL") == ""
    assert noted("FROM pos_probe WHERE run = 'local'") == noted("SELECT attention FROM relative_position") == ""
    assert "Run last" in noted("FROM runs AS r, pos_probe AS p WHERE r.run = p.run AND r.run != 'local' LIMIT 1")
    noted("CREATE VIEW mine AS FROM best_pos_heads")
    assert "best_pos_heads: Run last" in noted("FROM mine")


def test_what_needs_every_row_refuses_by_the_flags_name(stored):
    warehouse, _ = stored
    analyses = [getattr(warehouse.analyze, name) for name in ("variability", "similarity", "coref", "parse")]
    for call in (
        *analyses,
        lambda run: warehouse.matrix(run, 0),
        lambda run: warehouse.sql("FROM compare_runs('local', ?, 'entropy')", [run]),
        lambda run: warehouse.sql("FROM compare_best_heads($1, $1)", [run]),
        lambda run: warehouse.ingest(warehouse.path.parent / run, from_last=2, kind="rollout"),
    ):
        with pytest.raises(AttnwhError, match="--from-last"):
            call("local_last")
    assert np.isnan(stored_matrix(warehouse, "last", 0)[:, :, :-3]).all()


def test_only_figures_of_attention_say_that_rows_were_chosen(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), corpus="builtin:ioi", limit=2, answer_column="answer", from_last=2, run="r")
    warehouse.ablate("r")
    notes = {name: " ".join(warehouse.plot(name).notes) for name in ("entropy", "ablation-margin")}
    assert ["Over the rows chosen" in text for text in notes.values()] == [True, False]
