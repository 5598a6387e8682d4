"""The parsing probes: on attention with a planted tree, and against plain loops."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from helpers import tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.analysis.probes.parsing import embeddings
from attnwh.analysis.runs import replay, weights
from attnwh.ingest.corpus.reading import DEMO

TREES = [rows for _, rows in reference.treebank(DEMO)]
HELD_OUT = [seq for seq in range(150) if seq // 15 % 5 == 4]
SCORED = [(seq, int(row[0]), int(row[6])) for seq in HELD_OUT for row in TREES[seq] if row[3] != "PUNCT"]


@pytest.fixture(scope="module")
def treebank(tmp_path_factory, tiny):
    """A warehouse with the whole demo corpus as the run `bert`. Each `analyze.parse` replaces the previous result."""
    with attnwh.open(tmp_path_factory.mktemp("treebank") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"))
        yield opened


def scores(warehouse, run="bert"):
    return dict(tuples(warehouse, "SELECT probe, coalesce(uas, uuas) FROM parse_probe WHERE run = ?", [run]))


def test_a_planted_tree_is_found_in_its_head_and_layer(treebank, monkeypatch):
    stored = weights.cells

    def planted(run, heads):
        """Head 2-3 attends from each word to its parent, and from the root to [CLS]."""
        for seq, n, cells in stored(run, heads):
            cells = cells.copy().reshape(-1, n, n) / 50
            cells[6, range(1, n - 1), [int(row[6]) for row in TREES[seq]]] = 1
            yield seq, n, cells.reshape(len(heads), -1)

    monkeypatch.setattr(weights, "cells", planted)
    treebank.analyze.parse("bert")
    found = scores(treebank)
    assert found["attention"] == found["tree-2"] == 1
    assert max(found["tree-1"], found["tree-3"]) < 0.4
    assert tuples(treebank, "SELECT layer, head FROM parse_weights ORDER BY to_parent DESC LIMIT 1") == [(2, 3)]


def test_scores_and_predictions_follow_from_the_stored_weights(reused, tiny):
    reused.ingest(tiny("bert"), precision="float32")
    reused.analyze.parse("bert")
    w, u = np.array(tuples(reused, "SELECT to_parent, from_parent FROM parse_weights ORDER BY layer, head")).T
    corpus, expected = reference.sentences(tiny("bert"), DEMO), []
    for seq, j, parent in SCORED:
        a, n = corpus[seq].a.reshape(12, *corpus[seq].a.shape[2:]), corpus[seq].n
        merit = {i: w @ a[:, j, i] + u @ a[:, i, j] for i in range(n) if i != j}
        merit[0] += merit.pop(n - 1)
        expected.append((seq, j, best := max(merit, key=merit.get), best == parent))
    query = "SELECT seq, idx, predicted_word, correct FROM parse_predictions WHERE probe = 'attention' ORDER BY ALL"
    assert tuples(reused, query) == expected
    uas, stderr = reference.clustered((seq // 15, hit) for seq, _, _, hit in expected)
    baseline = reference.mean(parent == (j + 1) % (len(TREES[seq]) + 1) for seq, j, parent in SCORED)
    query = "SELECT uas, stderr, n, baseline FROM parse_probe WHERE probe = 'attention'"
    assert tuples(reused, query) == [pytest.approx((uas, stderr, len(SCORED), baseline))]
    assert scores(reused)["right-branching"] == pytest.approx(baseline)

    reused.ingest(tiny("bert"), precision="float32", run="twin")
    reused.analyze.parse("twin", weights_from="bert")
    assert scores(reused, "twin") == {"attention from bert": pytest.approx(uas)}
    reused.drop("bert")
    assert scores(reused, "twin") == {}


def test_the_structural_probe_finds_a_tree_planted_in_the_states(treebank, monkeypatch):
    def planted(run, model, options, seqs):
        """In layer 2, a word's state marks the arcs on its path to the root."""
        for seq in seqs:
            states = np.random.default_rng(seq).normal(size=(4, len(TREES[seq]) + 2, 64)).astype(np.float32)
            states[2] = np.tile([0] * 32 + [4, -4] * 16, (states.shape[1], 1))
            for word in range(1, len(TREES[seq]) + 1):
                at = word
                while at:
                    states[2, word, at], at = 10, int(TREES[seq][at - 1][6])
            yield seq, states

    monkeypatch.setattr(replay, "word_states", planted)
    found = []
    for layer in (2, 1):
        treebank.analyze.parse("bert", structural_layer=layer)
        found.append(scores(treebank)["structural"])
    assert found[0] > 0.85 > 0.4 > found[1]


def test_the_probes_with_words_learn_and_follow_their_seed(treebank):
    tags = sorted({row[3] for row in itertools.chain(*TREES)})
    vectors = {row[1]: " ".join(str(int(tag == row[3])) for tag in tags) for row in itertools.chain(*TREES)}
    Path("v.txt").write_text(
        f"{len(vectors)} {len(tags)}\n" + "".join(f"{w} {v}\n" for w, v in vectors.items()), "utf-8"
    )
    treebank.analyze.parse("bert", embeddings="v.txt")
    found = scores(treebank)
    assert found["distance-and-words"] > found["right-branching"] + 0.15
    assert found["attention-and-words"] > found["attention"]
    torch.manual_seed(99)
    treebank.analyze.parse("bert", embeddings="v.txt")
    assert scores(treebank) == found
    treebank.analyze.parse("bert", embeddings="model", structural=True)
    assert value(treebank, "SELECT layer FROM parse_probe WHERE probe = 'structural'") == 2


def test_a_file_of_vectors():
    Path("v.txt").write_text("the 1 2\nThe 3 4\n. . . 7 8\ncat 5 6\ndog 1\n")
    found = embeddings.from_file(Path("v.txt"), {"The", "Cat", "."})
    assert {form: list(vector) for form, vector in found.items()} == {"The": [3, 4], "Cat": [5, 6]}
    with pytest.raises(AttnwhError, match="line 5"):
        embeddings.from_file(Path("v.txt"), {"dog"})


def test_a_test_run_must_be_other_text(reused, tiny):
    Path("rest.conllu").write_text("\n\n".join(DEMO.read_text("utf-8").split("\n\n")[30:45]) + "\n\n", "utf-8")
    for run, options in {"a": {"limit": 30}, "same": {"limit": 20}, "rest": {"corpus": "rest.conllu"}}.items():
        reused.ingest(tiny("bert"), run=run, **options)
    for options, message in (
        ({}, "fewer than 5 documents"),
        ({"test_run": "same"}, "also trained on"),
        ({"weights_from": "rest"}, "no probe yet"),
    ):
        with pytest.raises(AttnwhError, match=message):
            reused.analyze.parse("a", **options)
    reused.analyze.parse("a", test_run="rest")
    expected = sum(row[3] != "PUNCT" for rows in TREES[30:45] for row in rows)
    assert tuples(reused, "SELECT test_run, n FROM parse_probe WHERE probe = 'attention'") == [("rest", expected)]
    reused.ingest(tiny("bert"), run="opening", limit=20)
    reused.ingest(tiny("bert"), run="whole")
    reused.analyze.parse("opening", test_run="whole")  # the second document is cut by the limit
    assert value(reused, "SELECT min(seq) FROM parse_predictions WHERE run = 'opening'") == 30


def test_a_test_run_must_have_the_same_features(reused, tiny):
    for run, options in {"a": {}, "norm": {"kind": "norm"}, "masked": {"mask": "1-1"}}.items():
        reused.ingest(tiny("bert"), run=run, limit=2, **options)
    with pytest.raises(AttnwhError, match="another --kind"):
        reused.analyze.parse("a", test_run="norm")
    with pytest.raises(AttnwhError, match="another --stack or --mask"):
        reused.analyze.edge_probe("a", span="any", test_run="masked")
