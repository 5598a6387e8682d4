"""Similarity, change, saliency and coreference against SciPy and plain loops, and how results are stored."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import tiny as checkpoints
import torch
import transformers
from helpers import assert_rows, tuples, value
from reference import clustered, mean
from scipy.spatial import distance

import attnwh
from attnwh import AttnwhError
from attnwh.analysis import divergence, similarity
from attnwh.analysis.mentions import Mention, mentions
from attnwh.ingest import plan
from attnwh.ingest.readers import DEMO
from attnwh.schema import part


def jsd(p, q):
    return np.nan_to_num(distance.jensenshannon(p, q, base=2, axis=1) ** 2).mean()


def test_similarity(warehouse, tiny, known, monkeypatch):
    monkeypatch.setattr(part, "ROW_GROUP", 700)  # so that sequences straddle row groups, and documents shards
    monkeypatch.setattr(plan, "SHARD_RECORDS", 25)
    run, corpus = known
    warehouse.ingest(tiny(run), limit=60, precision="float32")
    warehouse.analyze.similarity(run, seed=3)
    expected = {}
    for g, h in itertools.permutations(np.ndindex(3, 4), 2):
        cosines = ((s.doc, 1 - distance.cosine(s.a[g].ravel(), s.a[h].ravel())) for s in corpus)
        expected[*np.add([*g, *h], 1)] = (
            *clustered((s.doc, jsd(s.a[g], s.a[h])) for s in corpus),
            *clustered(cosines),
            60,
        )
    assert_rows(warehouse, "SELECT * EXCLUDE (run) FROM head_similarity", expected, 4, 1e-5)
    within = [mean(row[0] for key, row in expected.items() if key[0] == key[2] == layer) for layer in (1, 2, 3)]
    rows = {(layer,): (found, mean(within)) for layer, found in enumerate(within, 1)}
    assert_rows(warehouse, "SELECT * EXCLUDE (run) FROM layer_clustering", rows, 1)
    points = {row[:2]: row[2:] for row in tuples(warehouse, "SELECT layer, head, x, y FROM head_map")}
    drawn, true = np.array(
        [(distance.euclidean(points[k[:2]], points[k[2:]]), row[0]) for k, row in expected.items()]
    ).T
    stress = np.sqrt(((drawn - true) ** 2).sum() / (drawn**2).sum())
    assert value(warehouse, "SELECT DISTINCT stress FROM head_map") == pytest.approx(stress, abs=1e-3)
    assert stress < 0.4
    warehouse.analyze.similarity(run, seed=3)
    assert_rows(warehouse, "SELECT layer, head, x, y FROM head_map", points, 2)
    assert tuples(warehouse, "SELECT analysis, seed FROM analyses") == [("similarity", 3)]


def test_both_kernels_on_long_rows_with_zeros():
    a = np.random.default_rng(0).dirichlet(np.full(300, 0.02), (5, 300)).astype(np.float32)
    expected = np.array([[jsd(p.astype(float), q.astype(float)) for q in a] for p in a])
    np.testing.assert_allclose(divergence.all_pairs(a.reshape(5, -1), 300, torch.device("cpu")), expected, atol=1e-5)
    mixed = divergence.mixed_entropies_in_torch(torch.from_numpy(a.reshape(5, -1))) / 300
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


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bert", {"limit": 4}, "different words: at seq 4"),
        ("bert", {"level": "token"}, "different words"),
        ("bert", {"layers": "1"}, "different heads"),
        ("bert", {"no_attention": True}, "--no-attention"),
        ("bert", {"kind": "effective"}, "no JSD"),
        ("gpt2", {}, "differ in shape"),
    ],
)
def test_change_refuses_runs_that_differ(warehouse, tiny, family, options, message):
    warehouse.ingest(tiny("bert"), limit=5, run="a")
    warehouse.ingest(tiny(family), run="b", **{"limit": 5} | options)
    with pytest.raises(AttnwhError, match=message):
        warehouse.analyze.change("a", "b")


def test_a_result_is_not_stored_into_a_run_that_was_replaced_meanwhile(warehouse, tiny, monkeypatch):
    warehouse.ingest(tiny("bert"), limit=3)
    scaled = similarity._scaled

    def replace_first(*arguments):
        attnwh.open().ingest(tiny("bert"), limit=4, replace=True)
        return scaled(*arguments)

    monkeypatch.setattr(similarity, "_scaled", replace_first)
    with pytest.raises(AttnwhError, match="replaced or dropped meanwhile"):
        warehouse.analyze.similarity("bert")
    assert value(warehouse, "SELECT count(*) FROM head_similarity") == 0


def test_saliency(warehouse, tiny):
    folder = tiny("bert", transformers.AutoModelForMaskedLM)
    warehouse.ingest(folder, limit=18)
    warehouse.analyze.saliency("bert", seed=5, batch_tokens=300)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(folder), {}
    for seq, doc, ids in tuples(warehouse, "SELECT seq, doc, token_ids FROM sequences"):
        hidden = np.random.default_rng([5, seq]).permutation(range(1, len(ids) - 1))[: round(0.15 * (len(ids) - 2))]
        given = [tokenizer.mask_token_id if at in hidden else id for at, id in enumerate(ids)]
        labels = [id if at in hidden else -100 for at, id in enumerate(ids)]
        output = model(
            torch.tensor([given]), labels=torch.tensor([labels]), output_hidden_states=True, output_attentions=True
        )
        gradients = torch.autograd.grad(output.loss, [*output.hidden_states[:3], *output.attentions])
        names = {"[SEP]": "sep", "[CLS]": "cls", ".": "period or comma", ",": "period or comma"}
        kinds = [names.get(token, "other") for token in tokenizer.convert_ids_to_tokens(ids)]
        for layer, kind in itertools.product(range(3), set(kinds)):
            if own := [at for at, other in enumerate(kinds) if other == kind and at not in hidden]:
                pair = gradients[layer][0, own].norm(dim=1).mean(), gradients[3 + layer][..., own].abs().mean()
                found.setdefault((layer + 1, kind), []).append((doc, *map(float, pair)))
    expected = {
        key: (*clustered((d, x) for d, x, _ in rows), *clustered((d, a) for d, _, a in rows), len(rows))
        for key, rows in found.items()
    }
    assert_rows(warehouse, "SELECT * EXCLUDE (run) FROM saliency", expected, 2, 1e-4)


def test_replay_checks_the_weights_and_follows_a_moved_model(warehouse, tiny):
    shutil.copytree(tiny("bert", transformers.AutoModelForMaskedLM), "m")
    warehouse.ingest("m", limit=2)
    shutil.copytree("m", "moved")
    checkpoints.save("bert", "m", transformers.AutoModelForMaskedLM, seed=9)
    with pytest.raises(AttnwhError, match="not those that run 'm' was ingested with"):
        warehouse.analyze.saliency("m")
    warehouse.analyze.saliency("m", model="moved")
    assert json.loads(value(warehouse, "SELECT settings FROM analyses")) == {"seed": 0, "limit": None}


def test_mentions_nest_and_may_be_cut():
    miscs = [
        "Entity=9)(1-person",
        "X=y|Entity=(2-place)(1-a",
        "Entity=1)1)|Z=1",
        None,
        "Entity=(e3[1/2]-x)(e3[2/2]-x)(4-open",
    ]
    assert mentions(miscs) == [Mention("1", 0, 2), Mention("1", 1, 2), Mention("2", 1, 1), Mention("e3", 4, 4)]


def test_coref_worked_on_paper(warehouse, tiny):
    sentences = [
        [("The", "DET", 2, "(1-a"), ("dog", "NOUN", 3, "1)"), ("saw", "VERB", 0, ""), ("Rome", "PROPN", 3, "(2-p)")],
        [("It", "PRON", 2, "(1-a)"), ("left", "VERB", 0, ""), ("the", "DET", 4, "(3-a"), ("dog", "NOUN", 2, "3)")],
        [("Rome", "PROPN", 2, "(2-p)"), ("fed", "VERB", 0, ""), ("it", "PRON", 2, "(3-a)")],
    ]
    row = "{}\t{}\t_\t{}\t_\t_\t{}\tdep\t_\tEntity={}\n"
    Path("c.conllu").write_text("\n".join("".join(row.format(n, *w) for n, w in enumerate(s, 1)) for s in sentences))
    warehouse.ingest(tiny("bert"), corpus="c.conllu", window=20)
    warehouse.analyze.coref("bert")
    anaphors = [(5, "pronoun", [2], 4, 4), (9, "proper", [4], 8, 4), (11, "pronoun", [8], 9, 5)]
    assert tuples(warehouse, "SELECT * EXCLUDE (run, seq) FROM anaphors ORDER BY idx") == anaphors
    top = {row[:3]: row[3] for row in tuples(warehouse, "SELECT layer, head, idx, top_word FROM focus")}
    expected = {
        (layer, head, name): (len(own), mean(top[layer, head, a[0]] in a[2] for a in own), 0, matched)
        for layer, head, _ in top
        for name, own, matched in (
            ("all", anaphors, 1 / 3),
            ("pronoun", anaphors[::2], 0),
            ("proper", anaphors[1:2], 1),
        )
    }
    assert any(row[1] for row in expected.values())
    assert_rows(warehouse, "SELECT * EXCLUDE (run, stderr) FROM head_coref", expected, 3)
    warehouse.ingest(tiny("bert"), limit=3, run="plain")
    with pytest.raises(AttnwhError, match="Entity="):
        warehouse.analyze.coref("plain")
