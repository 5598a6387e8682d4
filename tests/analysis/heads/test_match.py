"""`analyze match` against plain transformers and SciPy, across tokenizers and shapes."""

from pathlib import Path

import families
import numpy as np
import pytest
import reference
import torch
from helpers import data, stored_matrices, tuples, value
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from attnwh import AttnwhError
from attnwh.analysis.heads import divergence, match
from attnwh.ingest import sizes
from attnwh.ingest.corpus.reading import DEMO

LIMIT = 45  # of the demo corpus's sentences, which are in several documents


def rows_over_words(a, real, sources=None):
    """[head, real source word, cell], with a cell for each real word and a last one for all the rest."""
    rows = a.reshape(-1, *a.shape[2:])[:, real if sources is None else sources][:, :, real]
    return np.concatenate([rows, np.maximum(0, 1 - rows.sum(-1, keepdims=True))], axis=-1)


def plain_jsd(ours, theirs):
    """[head, base head] for one sentence."""
    p, q = np.broadcast_arrays(ours[:, None], theirs[None])
    return np.nan_to_num(jensenshannon(p, q, base=2, axis=-1) ** 2).mean(-1)


def by_sentence(folder, base_folder):
    corpus, base_corpus = (reference.sentences(each, DEMO, limit=LIMIT) for each in (folder, base_folder))
    pairs = zip(corpus, base_corpus, strict=True)
    return corpus, np.array([plain_jsd(rows_over_words(s.a, s.real), rows_over_words(b.a, b.real)) for s, b in pairs])


def place(row, heads=4):
    """The indices of a row's two heads, if the run has four in a layer and the base run `heads`."""
    return (row["layer"] - 1) * 4 + row["head"] - 1, (row["other_layer"] - 1) * heads + row["other_head"] - 1


@pytest.mark.parametrize(
    ("family", "base_family", "shape"),
    [
        ("bert", "roberta", {"num_hidden_layers": 6, "num_attention_heads": 2}),
        ("llama", "gpt2", {"n_layer": 6, "n_head": 2}),
    ],
)
def test_every_column_is_what_plain_loops_give(reused, tiny, monkeypatch, family, base_family, shape):
    folder, base_folder = tiny(family), tiny(base_family, **shape)
    for run, model, shard in (("run", folder, 7), ("base", base_folder, 10)):
        monkeypatch.setattr(sizes, "SHARD_RECORDS", shard)
        reused.ingest(model, limit=LIMIT, precision="float32", run=run)
    monkeypatch.setattr(match, "PAIRS_AT_ONCE", 60)
    reused.analyze.match("run", "base")

    corpus, each = by_sentence(folder, base_folder)
    jsd, docs = each.mean(0), list(dict.fromkeys(s.doc for s in corpus))
    is_first = np.array([docs.index(s.doc) % 2 == 0 for s in corpus])
    first, second = each[is_first].mean(0), each[~is_first].mean(0)
    ours = [rows_over_words(s.a, s.real) for s in corpus]
    sink = np.mean([plain_jsd(rows, np.eye(rows.shape[-1])[[[-1]]])[:, 0] for rows in ours], axis=0)
    rows = reused.sql("FROM head_matches").rows()
    assert len(rows) == 10 * len(jsd)
    for row in rows:
        (g, h), rank = place(row, 2), row["rank"] - 1
        by_first, by_second = first[g].argsort()[rank], second[g].argsort()[rank]
        _, stderr = reference.clustered([(s.doc, one[g, h]) for s, one in zip(corpus, each, strict=True)])
        heldout = (second[g, by_first] + first[g, by_second]) / 2
        found = [row[name] for name in ("jsd", "stderr", "chance_jsd", "sink_jsd", "heldout_jsd")]
        assert found == pytest.approx([jsd[g, h], stderr, jsd[g].mean(), sink[g], heldout], abs=2e-5)
        assert h == jsd[g].argsort()[rank]
        assert row["halves_agree"] == (by_first == by_second == h)
        assert row["mutual"] == (jsd[:, h].argmin() == g)
        assert row["ci_low"] < row["jsd"] < row["ci_high"]
        assert (row["sequences"], row["left_out"]) == (LIMIT, 0)
    assert {row["halves_agree"] for row in rows} == {row["mutual"] for row in rows} == {True, False}
    metric = "SELECT value, baseline FROM head_metrics WHERE metric = 'match:base' ORDER BY layer, head"
    np.testing.assert_allclose(tuples(reused, metric), np.column_stack([jsd.min(1), jsd.mean(1)]), atol=2e-5)


def test_a_model_matches_itself_and_one_document_has_no_halves(reused, tiny):
    reused.ingest(tiny("gpt2"), limit=3, run="all")
    reused.ingest(like="all", heads="2-1,3-4", run="some")
    reused.analyze.match("some", "all")
    nearest = "SELECT other_layer, other_head, round(jsd, 5), halves_agree FROM head_matches WHERE rank = 1 ORDER BY 1"
    assert tuples(reused, nearest) == [(2, 1, 0, None), (3, 4, 0, None)]
    reused.drop("all")
    assert value(reused, "SELECT count(*) FROM head_matches") == 0


def test_cross_attention_and_learned_sinks(reused, translator, tiny):
    pairs = [{"text": "so it is on", "target": "it is"}, {"text": "of the tide", "target": "so is the sea"}]
    plain = {"corpus": pairs, "annotator": "none", "precision": "float32"}
    for run in ("t5", "bart"):
        reused.ingest(translator(run), run=run, stack="cross", target_column="target", **plain)
    reused.ingest(tiny("gpt2"), run="gpt2", **plain)
    reused.ingest(families.save(families.make("gpt_oss"), Path("sinks")), run="sinks", **plain)
    assert value(reused, "SELECT max(absorbed) FROM focus") > 0.01

    def words(run, seq, segment):
        query = "SELECT idx FROM words WHERE run = ? AND seq = ? AND special IS NULL AND segment = ? ORDER BY idx"
        return [idx for (idx,) in tuples(reused, query, [run, seq, segment])]

    def rows(run):
        matrices = stored_matrices(reused, run)
        attending = int(run in ("t5", "bart"))
        return [rows_over_words(np.nan_to_num(matrices[n]), words(run, n, 0), words(run, n, attending)) for n in (0, 1)]

    for run, base in (("t5", "bart"), ("sinks", "gpt2")):
        reused.analyze.match(run, base)
        jsd = np.mean([plain_jsd(*pair) for pair in zip(rows(run), rows(base), strict=True)], axis=0)
        found = tuples(reused, "SELECT jsd FROM head_matches WHERE run = ? AND rank = 1 ORDER BY layer, head", [run])
        np.testing.assert_allclose(np.ravel(found), jsd.min(1), atol=2e-5)


def test_a_sequence_that_only_one_model_saw_whole_is_left_out_and_counted(reused, tiny):
    texts = ["so it is", "it is so " * 6, "is it", "of it", "so so"]
    plain = {"corpus": texts, "annotator": "none"}
    reused.ingest(tiny("bert"), run="run", **plain)
    reused.ingest(tiny("roberta"), run="cut", max_tokens=12, too_long="truncate", limit=4, **plain)
    reused.ingest(tiny("roberta"), run="skips", max_tokens=12, limit=4, **plain)
    for base in ("cut", "skips"):
        assert "Left out: 2 sequences" in str(reused.analyze.match("run", base))
    for run, family in (("kept", "bert"), ("base", "roberta")):
        reused.ingest(tiny(family), run=run, corpus=[texts[0], *texts[2:4]], annotator="none")
    reused.analyze.match("kept", "base")
    query = "SELECT jsd, sequences, left_out FROM head_matches WHERE base_run = ? ORDER BY layer, head, rank"
    wanted = np.array(tuples(reused, query, ["base"])) + np.array([0, 0, 2])
    for base in ("cut", "skips"):
        np.testing.assert_allclose(tuples(reused, query, [base]), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gpt2", {}, "see only earlier words"),
        ("roberta", {"corpus": ["so it was"]}, "word 3 of seq 0 is 'is' and 'was'"),
        ("roberta", {"corpus": ["so it"]}, "no sequence in which both"),
        ("roberta", {"level": "token"}, "--level token"),
        ("roberta", {"no_attention": True}, "--no-attention"),
        ("roberta", {"from_last": 1}, "all its rows"),
    ],
)
def test_refusals(reused, tiny, family, options, message):
    plain = {"corpus": ["so it is"], "annotator": "none"}
    reused.ingest(tiny("bert"), run="run", **plain)
    reused.ingest(tiny(family), run="base", **plain | options)
    with pytest.raises(AttnwhError, match=message):
        reused.analyze.match("run", "base")


def test_the_kernel_for_gpus_gives_the_same():
    p, q = (np.random.default_rng(n).dirichlet(np.ones(30), (3 + n, 50)).astype(np.float32) for n in (0, 1))
    flat = [each.reshape(len(each), -1) for each in (p, q)]
    np.testing.assert_allclose(divergence.between(*flat, 50, torch.device("cpu")), plain_jsd(p, q), atol=1e-5)
    mixed = divergence.mixed_entropies_in_torch(*map(torch.from_numpy, flat)) / 50
    np.testing.assert_allclose(mixed, entropy((p[:, None] + q) / 2, base=2, axis=-1).mean(-1), atol=1e-5)


@pytest.mark.real
def test_the_known_answer_for_distilgpt2_and_gpt2(reused):
    corpus = data("ud-english-ewt") / "en_ewt-ud-dev.conllu"
    reused.ingest(["gpt2", "distilbert/distilgpt2"], corpus=corpus, limit=40, feed="words")
    reused.analyze.match("distilgpt2", "gpt2")
    nearest = "FROM head_matches WHERE rank = 1"
    layers = tuples(reused, f"SELECT mode(other_layer) {nearest} GROUP BY layer ORDER BY layer")
    assert np.ravel(layers).tolist() == [1, 3, 5, 8, 10, 12]
    assert value(reused, f"SELECT count_if(head = other_head) {nearest}") == 67
    pairs = f"SELECT other_layer, other_head, round(jsd, 4) {nearest} AND (layer, head) IN ((1, 1), (3, 12)) ORDER BY 1"
    assert tuples(reused, pairs) == [(1, 1, 0.0179), (5, 12, 0.0009)]
