"""Effective, norm-based and rolled-out attention."""

import numpy as np
import pytest
import reference
import torch
from helpers import conllu, stored_matrix, tuples, value

from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.encode.batches import pad
from attnwh.ingest.model.loading import checkpoints
from attnwh.ingest.model.settings import ModelSettings

KNOWN = ["bert", "distilbert", "roberta", "xlm-roberta", "xlnet", "gpt2", "llama", "t5"]
EXACT = {"level": "token", "precision": "float32"}


def values_of(name, ids, type_ids):
    """Each layer's values [head, token, value], and what the output projection was really given and gave."""
    network, values = checkpoints.load(ModelSettings(name)).network, {}
    with network.watching_values(lambda layer, found: values.update({layer: found[0].double().numpy()})):
        network.attend(pad(network, {0: Alignment(ids, type_ids, [], [], [])}).inputs, lambda *_: None, network.layers)
    return network, np.stack(list(values.values()))


def inputs(warehouse, run):
    return tuples(
        warehouse,
        "SELECT seq, token_ids, type_ids FROM sequences JOIN alignments USING (run, seq) WHERE run = ?",
        [run],
    )


@pytest.mark.parametrize("family", KNOWN)
def test_values_and_output_weights_rebuild_the_layers_output(tiny, family, monkeypatch):
    """Sum over heads of A V Wo is what the model's own projection gives."""
    ids = list(range(9, 20))
    network, values = values_of(tiny(family), ids, [0] * 11)
    weights = reference.token_attention(reference.load(tiny(family))[0], ids, [0] * 11 if family == "xlnet" else None)
    seen, block = [], network.blocks[1]
    projection = block.get_submodule("rel_attn.dropout" if family == "xlnet" else network.output_path)
    with projection.register_forward_hook(lambda module, given, output: seen.append(output)):
        network.hidden_states(pad(network, {0: Alignment(ids, [0] * 11, [], [], [])}).inputs)
    bias = getattr(projection, "bias", None)
    rebuilt = (weights[1] @ values[1] @ network.output_weights(2).numpy()).sum(0) + (
        0 if bias is None else bias.numpy()
    )
    np.testing.assert_allclose(rebuilt, seen[-1].squeeze(), atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "llama", "t5"])
def test_each_kind_by_its_definition(warehouse, tiny, family):
    for kind in ("raw", "effective", "norm", "rollout"):
        warehouse.ingest(tiny(family), limit=3, kind=kind, run=kind, **EXACT)
    for seq, ids, type_ids in inputs(warehouse, "raw"):
        raw, effective, norm, rollout = (
            np.nan_to_num(stored_matrix(warehouse, k, seq)) for k in ("raw", "effective", "norm", "rollout")
        )
        network, values = values_of(tiny(family), ids, type_ids)
        np.testing.assert_allclose(effective @ values, raw @ values, atol=1e-4)
        np.testing.assert_allclose(effective, raw @ values @ np.linalg.pinv(values, 1e-5), atol=1e-4)
        out = torch.stack([network.output_weights(layer) for layer in (1, 2, 3)]).numpy()
        weighted = raw * np.linalg.norm(values @ out, axis=-1)[:, :, None]
        np.testing.assert_allclose(norm, weighted / weighted.sum(-1, keepdims=True), atol=1e-5)
        steps = (raw.mean(1) + np.eye(len(ids))) / 2
        np.testing.assert_allclose(rollout[2, 0], steps[2] @ steps[1] @ steps[0], atol=1e-5)
        query = "SELECT tokens, null_dimension, correlation FROM null_spaces WHERE layer = 2 AND head = 3 AND seq = ?"
        pearson = np.corrcoef(raw[1, 2].ravel(), effective[1, 2].ravel())[0, 1]
        assert tuples(warehouse, query, [seq]) == [
            (len(ids), len(ids) - values.shape[-1], pytest.approx(pearson, abs=1e-5))
        ]
    assert tuples(warehouse, "SELECT DISTINCT head FROM head_stats WHERE run = 'rollout'") == [(0,)]
    query = """SELECT count(entropy), count(distance), any_value(causal)
        FROM head_stats JOIN runs USING (run) WHERE run = 'effective'"""
    assert tuples(warehouse, query) == [(0, 12, False)]
    query = "SELECT sum(sequences), min(null_dimension - tokens) FROM effective_by_length"
    assert tuples(warehouse, query) == [(3, -values.shape[-1])]


def test_rollout_of_one_layer_takes_in_those_below_and_pools_to_words(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=2, kind="rollout", run="all")
    warehouse.ingest(tiny("bert"), limit=2, kind="rollout", run="top", layers="3")
    np.testing.assert_array_equal(stored_matrix(warehouse, "top", 1)[2], stored_matrix(warehouse, "all", 1)[2])
    np.testing.assert_allclose(stored_matrix(warehouse, "all", 1).sum(-1), 1, atol=1e-3)


@pytest.mark.real
def test_effective_attention_on_bert(warehouse, tmp_path):
    words = ["the", "tide", "comes", "in", "and", "goes", "out"]
    (tmp_path / "c.conllu").write_text(conllu(" ".join(words), " ".join(words * 14)))
    for kind in ("raw", "effective"):
        warehouse.ingest("bert", corpus="c.conllu", kind=kind, run=kind, layers="1-6", **EXACT)
    short, long = (
        np.abs(stored_matrix(warehouse, "raw", n) - stored_matrix(warehouse, "effective", n)).max() for n in (0, 1)
    )
    assert short < 1e-5 < 0.01 < long
    assert tuples(warehouse, "SELECT DISTINCT tokens, null_dimension FROM null_spaces ORDER BY ALL") == [
        (9, 0),
        (100, 36),
    ]
    assert value(warehouse, "SELECT min(weight) FROM attention WHERE run = 'effective'") < 0
