"""Effective, norm-based and rolled-out attention."""

import families
import numpy as np
import pytest
import reference
import torch
from helpers import conllu, stored_matrix, tuples, value

from attnwh import AttnwhError
from attnwh.ingest.encode.align import Alignment
from attnwh.models.batches import pad
from attnwh.models.loading import checkpoints
from attnwh.models.network.projections import Projections
from attnwh.models.settings import ModelSettings

PROJECTIONS = {
    "bert": "encoder.layer.1.attention.output.dense",
    "xlnet": "layer.1.rel_attn.dropout",
    "gpt2": "h.1.attn.c_proj",
    "llama": "layers.1.self_attn.o_proj",
    "t5": "encoder.block.1.layer.0.SelfAttention.o",
}
EXACT = {"level": "token", "precision": "float32"}


def values_of(name, ids, type_ids):
    """Each layer's values [head, token, value], and its heads' slices of the output projection."""
    network, values = checkpoints.load(ModelSettings(name, device="cpu")).network, []
    inputs = pad(network, {0: Alignment(ids, type_ids, [], [], [])}).inputs
    network.run_body(inputs, lambda layer, attention: values.append(attention.value[0].double().numpy()))
    return np.stack(values), torch.stack(list(map(Projections(network).of, network.layers))).numpy()


def inputs(warehouse, run):
    return tuples(
        warehouse,
        "SELECT seq, token_ids, type_ids FROM sequences JOIN alignments USING (run, seq) WHERE run = ?",
        [run],
    )


@pytest.mark.parametrize(("family", "projection"), PROJECTIONS.items())
def test_values_and_output_weights_rebuild_the_layers_output(tiny, family, projection):
    """Sum over heads of A V Wo is what the model's own projection gives."""
    ids, seen, (model, _) = list(range(9, 20)), [], reference.load(tiny(family))
    values, out = values_of(tiny(family), ids, [0] * 11)
    projection = model.get_submodule(projection)
    with projection.register_forward_hook(lambda module, given, output: seen.append(output)):
        weights = reference.token_attention(model, ids, [0] * 11 if family == "xlnet" else None)
    bias = getattr(projection, "bias", None)
    rebuilt = (weights[1] @ values[1] @ out[1]).sum(0) + (0 if bias is None else bias.detach().numpy())
    np.testing.assert_allclose(rebuilt, seen[-1].squeeze(), atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "llama", "t5"])
def test_each_kind_by_its_definition(warehouse, tiny, family):
    for kind in ("raw", "effective", "norm", "rollout"):
        warehouse.ingest(tiny(family), limit=3, kind=kind, run=kind, **EXACT)
    for seq, ids, type_ids in inputs(warehouse, "raw"):
        raw, effective, norm, rollout = (
            np.nan_to_num(stored_matrix(warehouse, k, seq)) for k in ("raw", "effective", "norm", "rollout")
        )
        values, out = values_of(tiny(family), ids, type_ids)
        np.testing.assert_allclose(effective @ values, raw @ values, atol=1e-4)
        np.testing.assert_allclose(effective, raw @ values @ np.linalg.pinv(values, 1e-5), atol=1e-4)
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


def test_norm_where_a_row_sees_only_values_of_zero(warehouse):
    """A padding token's embedding is zero, and some models start every text with that token."""
    model = families.make("llama", pad_token_id=families.tokenizer().cls_token_id)
    options = {"tokenizer": families.tokenizer(), "corpus": ["it is so"], "annotator": "none", "kind": "norm", **EXACT}
    warehouse.ingest(model, run="start", **options)
    first_layer = np.nan_to_num(stored_matrix(warehouse, "start", 0))[0]
    assert (first_layer[:, 0, 0] == 1).all() and (first_layer[:, 1:, 0] == 0).all()
    np.testing.assert_allclose(first_layer.sum(-1), 1, atol=1e-5)
    model.model.layers[1].self_attn.o_proj.weight.data[:, 16:24] = 0  # as pruning leaves a head
    with pytest.raises(AttnwhError, match="a row of head 2-3 attends only to tokens whose value vectors are zero"):
        warehouse.ingest(model, run="pruned", **options)


def test_norm_refuses_a_model_that_gates_its_heads(warehouse):
    with pytest.raises(AttnwhError, match="This qwen3_next model gates or normalises"):
        warehouse.ingest(families.make("qwen3_next"), tokenizer=families.tokenizer(), limit=1, kind="norm", run="r")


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
