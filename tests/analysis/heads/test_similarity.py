"""Similarity and change against SciPy and plain loops, and what becomes of their results."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from helpers import assert_rows, tuples, value
from reference import clustered, interval, mean
from scipy.spatial import distance
from sklearn.manifold import MDS

import attnwh
from attnwh import AttnwhError
from attnwh.analysis.heads import divergence, similarity, variability
from attnwh.analysis.runs import weights
from attnwh.ingest import sizes
from attnwh.ingest.corpus.reading import DEMO
from attnwh.schema.parquet import pages


def jsd(p, q):
    return np.nan_to_num(distance.jensenshannon(p, q, base=2, axis=1) ** 2).mean()


def test_similarity(reused, tiny, known, monkeypatch):
    monkeypatch.setattr(pages, "ROW_GROUP", 700)  # so that sequences straddle row groups, and documents shards
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 25)
    run, corpus = known
    reused.ingest(tiny(run), limit=60, precision="float32")
    reused.analyze.similarity(run, seed=3)
    expected = {}
    for g, h in itertools.permutations(np.ndindex(3, 4), 2):
        cosines = [(s.doc, 1 - distance.cosine(s.a[g].ravel(), s.a[h].ravel())) for s in corpus]
        divergences = [(s.doc, jsd(s.a[g], s.a[h])) for s in corpus]
        expected[*np.add([*g, *h], 1)] = (
            *(*clustered(divergences), *clustered(cosines), 60, 4, 3),
            *(*interval(divergences, share=True), *interval(cosines, share=True)),
        )
    assert_rows(reused, "SELECT * EXCLUDE (run) FROM head_similarity", expected, 4, 1e-5)
    within = [mean(row[0] for key, row in expected.items() if key[0] == key[2] == layer) for layer in (1, 2, 3)]
    rows = {(layer,): (found, mean(within)) for layer, found in enumerate(within, 1)}
    assert_rows(reused, "SELECT * EXCLUDE (run) FROM layer_clustering", rows, 1)
    points = {row[:2]: row[2:] for row in tuples(reused, "SELECT layer, head, x, y FROM head_map")}
    drawn, true = np.array(
        [(distance.euclidean(points[k[:2]], points[k[2:]]), row[0]) for k, row in expected.items()]
    ).T
    stress = np.sqrt(((drawn - true) ** 2).sum() / (drawn**2).sum())
    assert value(reused, "SELECT DISTINCT stress FROM head_map") == pytest.approx(stress, abs=1e-3)
    assert stress < 0.4
    reused.analyze.similarity(run, seed=3)
    assert_rows(reused, "SELECT layer, head, x, y FROM head_map", points, 2)
    assert tuples(reused, "SELECT analysis, seed FROM analyses") == [("similarity", 3)]


def test_both_kernels_on_long_rows_with_zeros():
    a = np.random.default_rng(0).dirichlet(np.full(300, 0.02), (5, 300)).astype(np.float32)
    expected = np.array([[jsd(p.astype(float), q.astype(float)) for q in a] for p in a])
    np.testing.assert_allclose(divergence.all_pairs(a.reshape(5, -1), 300, torch.device("cpu")), expected, atol=1e-5)
    mixed = divergence.mixed_entropies_in_torch(*[torch.from_numpy(a.reshape(5, -1))] * 2) / 300
    np.testing.assert_allclose(mixed - (np.diag(mixed) + np.diag(mixed)[:, None]) / 2, expected, atol=1e-5)


def test_change_and_what_becomes_of_it(warehouse, tiny):
    for run, seed in (("base", 0), ("tuned", 1)):
        warehouse.ingest(tiny("bert", seed=seed), limit=20, run=run, precision="float32")
        warehouse.analyze.variability(run)
    warehouse.analyze.change("tuned", "base")
    before, after = (reference.sentences(tiny("bert", seed=seed), DEMO, limit=20) for seed in (0, 1))
    variability = {
        row[:3]: row[3] for row in tuples(warehouse, "SELECT run, layer, head, variability FROM head_variability")
    }
    expected = {}
    for (layer, head, old), (_, _, new) in zip(reference.heads(before), reference.heads(after), strict=True):
        entropy = [mean(mean(map(reference.entropy, a)) for _, a in matrices) for matrices in (old, new)]
        expected["base", layer, head] = (
            *clustered((s.doc, jsd(a, b)) for (s, a), (_, b) in zip(old, new, strict=True)),
            entropy[1] / entropy[0] - 1,
            variability["tuned", layer, head] / variability["base", layer, head] - 1,
        )
    query = "SELECT base_run, layer, head, jsd, stderr, entropy_change / 100, variability_change / 100 FROM head_change"
    assert_rows(warehouse, query, expected, 3, 1e-5)

    result = Path("warehouse.duckdb.data/run=tuned/results/change.base")
    shutil.copytree(result, "kept")
    warehouse.ingest(tiny("bert"), limit=20, run="base", replace=True)
    assert not result.exists()
    shutil.copytree("kept", result)  # as if the process had died before it could sweep
    assert value(warehouse, "SELECT count(*) FROM head_change") == 0
    assert tuples(warehouse, "SELECT run, analysis FROM analyses") == [("tuned", "variability")]


@pytest.fixture(scope="module")
def with_run_a(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("change") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=5, run="a")
        yield opened


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bert", {"limit": 4}, "different words: at seq 4"),
        ("bert", {"level": "token"}, "different words"),
        ("bert", {"layers": "1"}, "different heads"),
        ("bert", {"no_attention": True}, "--no-attention"),
        ("bert", {"kind": "effective"}, "has effective attention"),
        ("gpt2", {}, "a bert and a gpt2 model"),
    ],
)
def test_change_refuses_runs_that_differ(with_run_a, tiny, family, options, message):
    with_run_a.ingest(tiny(family), run="b", replace=True, **{"limit": 5} | options)
    with pytest.raises(AttnwhError, match=message):
        with_run_a.analyze.change("a", "b")


def test_a_result_is_not_stored_into_a_run_that_was_replaced_meanwhile(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=3)
    scaled = similarity.map_heads

    def replace_first(*arguments):
        attnwh.open().ingest(tiny("bert"), limit=4, replace=True)
        return scaled(*arguments)

    monkeypatch.setattr(similarity, "map_heads", replace_first)
    with pytest.raises(AttnwhError, match="replaced or dropped meanwhile"):
        warehouse.analyze.similarity("bert")
    assert value(warehouse, "SELECT count(*) FROM head_similarity") == 0


def test_change_measures_variability_only_where_it_is_not_stored(reused, tiny, monkeypatch):
    for run, seed in (("base", 0), ("tuned", 1)):
        reused.ingest(tiny("bert", seed=seed), limit=5, run=run)
    query = "SELECT layer, head, variability_change FROM head_change"
    reused.analyze.change("tuned", "base")
    expected = {row[:2]: row[2:] for row in tuples(reused, query)}
    reused.analyze.variability("base")
    measure, measured = variability._measure, []
    monkeypatch.setattr(
        variability, "_measure", lambda session, run: measured.append(run.name) or measure(session, run)
    )
    reused.analyze.change("tuned", "base")
    assert measured == ["tuned"]
    assert_rows(reused, query, expected, 2)


def test_many_heads_are_compared_in_several_passes_with_the_same_result(reused, tiny, monkeypatch, capfd):
    query = "SELECT * EXCLUDE (run) FROM head_similarity"
    reused.ingest(tiny("gpt2"), limit=20, doc_column="none", heads="1,2,4")
    reused.analyze.similarity("gpt2")
    expected = {row[:4]: row[4:] for row in tuples(reused, query)}
    assert "To compare fewer" not in capfd.readouterr().err
    monkeypatch.setattr(similarity, "PAIRS_AT_ONCE", 20)
    monkeypatch.setattr(similarity, "COSTLY_BYTES", 1000)
    monkeypatch.setattr(weights, "BLOCK_CELLS", 9000)
    reused.analyze.similarity("gpt2")
    assert_rows(reused, query, expected, 4, 1e-6)
    assert re.search(r"Comparing 9 heads takes .* stores 72 rows .* --layers or --heads", capfd.readouterr().err)
    reused.analyze.similarity("gpt2", layers="1,3", heads="2,4")
    assert_rows(
        reused, query, {key: row for key, row in expected.items() if 2 not in key[::2] and 1 not in key[1::2]}, 4
    )
    with pytest.raises(AttnwhError, match="leave 2 of the run's heads"):
        reused.analyze.similarity("gpt2", layers="1", heads="2,3,4")


def test_the_map_is_scikit_learns():
    distances = distance.squareform(distance.pdist(np.random.default_rng(0).random((40, 5))))
    scaling = MDS(2, metric="precomputed", init="random", n_init=4, random_state=3, normalized_stress=True)
    points, stress = similarity.map_heads(distances, 3)
    np.testing.assert_allclose(points, scaling.fit_transform(distances), atol=1e-6)
    assert stress == pytest.approx(scaling.stress_)
