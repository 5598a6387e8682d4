"""Predictions, gates, ablation and pruning, against copies of the model with the heads cut out of their weights."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
import transformers
from helpers import assert_rows, stored_matrix, tuples, value
from scipy import stats

from attnwh import AttnwhError
from attnwh.analysis.interventions import ablation, task
from attnwh.ingest.corpus.reading import DEMO

CLASSIFIER = transformers.AutoModelForSequenceClassification
NAMES = (("0", "conversational"), ("1", "expository"))
SLICES = {  # where head 3 of layer 2 is in each family's output projection
    "bert": ("encoder.layer.1.attention.output.dense.weight", np.s_[:, 16:24]),
    "roberta": ("encoder.layer.1.attention.output.dense.weight", np.s_[:, 16:24]),
    "xlm-roberta": ("encoder.layer.1.attention.output.dense.weight", np.s_[:, 16:24]),
    "distilbert": ("transformer.layer.1.attention.out_lin.weight", np.s_[:, 16:24]),
    "xlnet": ("layer.1.rel_attn.o", np.s_[:, 2]),
    "gpt2": ("h.1.attn.c_proj.weight", np.s_[16:24]),
    "llama": ("layers.1.self_attn.o_proj.weight", np.s_[:, 16:24]),
    "t5": ("encoder.block.1.layer.0.SelfAttention.o.weight", np.s_[:, 12:18]),
}


def scaled(model, family, factor):
    name, part = SLICES[family]
    other = copy.deepcopy(model)
    other.base_model.get_parameter(name).data[part] *= factor
    return other


def plain_scores(model, warehouse, run):
    """Each sequence alone: (loss, whether it is right, probability)."""
    query = (
        "SELECT token_ids, type_ids, label FROM sequences JOIN alignments USING (run, seq) WHERE run = ? ORDER BY seq"
    )
    found = []
    for ids, types, label in tuples(warehouse, query, [run]):
        extra = {"token_type_ids": torch.tensor([types])} if model.config.model_type == "xlnet" else {}
        right = int(label == "expository")
        output = model(torch.tensor([ids]), labels=torch.tensor([right]), **extra)
        found.append((output.loss.item(), output.logits.argmax() == right, output.logits.softmax(-1).max().item()))
    return np.array(found, float)


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2"])
def test_predictions_and_the_grid(warehouse, tiny, family):
    folder = tiny(family, CLASSIFIER, id2label=NAMES)
    warehouse.ingest(folder, corpus=DEMO, limit=40, layers="1")
    model = CLASSIFIER.from_pretrained(folder)
    intact, cut = (plain_scores(m, warehouse, family) for m in (model, scaled(model, family, 0)))
    found = tuples(warehouse, "SELECT loss, correct, probability FROM predictions ORDER BY seq")
    np.testing.assert_allclose(np.array(found, float), intact, atol=1e-4)
    warehouse.ablate(family, batch_tokens=200)
    query = "SELECT loss_change, accuracy_change FROM ablation_sequences WHERE removed = '2-3' ORDER BY seq"
    np.testing.assert_allclose(tuples(warehouse, query), (cut - intact)[:, :2], atol=1e-4)
    change, stderr = reference.clustered(zip(np.arange(40) // 15, (cut - intact)[:, 0], strict=True))
    query = "SELECT loss_change, loss_ci_low, loss_ci_high FROM head_ablation WHERE layer = 2 AND head = 3"
    ends = stats.t.interval(0.95, 40**2 / (2 * 15**2 + 10**2) - 1, change, stderr)
    assert tuples(warehouse, query) == [pytest.approx((change, *ends), abs=1e-4)]
    assert value(warehouse, "SELECT count(*) FROM head_ablation") == 12


def test_a_set_mean_ablation_and_resuming(warehouse, tiny, monkeypatch):
    folder = tiny("bert", CLASSIFIER, id2label=NAMES)
    warehouse.ingest(folder, corpus=DEMO, limit=20)
    model, seen = CLASSIFIER.from_pretrained(folder), []
    projection = model.bert.encoder.layer[1].attention.output.dense
    with projection.register_forward_pre_hook(lambda module, given: seen.append(given[0][0])):
        intact = plain_scores(model, warehouse, "bert")
    projection.bias.data += projection.weight[:, 8:24] @ torch.cat(seen).mean(0)[8:24]
    projection.weight.data[:, 8:24] = 0
    monkeypatch.setattr(task, "PART", 8)
    scored, calls = ablation.sweep, []

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return scored(*arguments)

    monkeypatch.setattr(ablation, "sweep", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        warehouse.ablate("bert", heads="2-3,2-2", method="mean")
    assert len(warehouse.sql("FROM ablations")) == 0
    warehouse.ablate("bert", heads="2-3,2-2", method="mean")
    assert len(calls) == 4
    found = tuples(warehouse, "SELECT loss_change FROM ablation_sequences WHERE removed = '2-2,2-3' ORDER BY seq")
    np.testing.assert_allclose(np.ravel(found), (plain_scores(model, warehouse, "bert") - intact)[:, 0], atol=1e-4)
    assert len(warehouse.sql("FROM head_ablation")) == 0


def test_a_language_model_is_scored_by_its_own_loss(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), limit=6)
    warehouse.ablate("gpt2", heads="2-3")
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    expected = {}
    for seq, ids in tuples(warehouse, "SELECT seq, token_ids FROM sequences"):
        intact, cut = (
            m(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() for m in (model, scaled(model, "gpt2", 0))
        )
        expected[seq,] = (intact, cut - intact)
    assert_rows(warehouse, "SELECT seq, intact_loss, loss_change FROM ablation_sequences", expected, 1, 1e-4)
    warehouse.ingest(tiny("t5"), limit=2)
    with pytest.raises(AttnwhError, match="cannot be scored"):
        warehouse.ablate("t5")


def test_pruning_its_mask_and_the_correlations(warehouse, tiny):
    folder = tiny("bert", CLASSIFIER, id2label=NAMES)
    warehouse.ingest(folder, corpus=DEMO, limit=30, precision="float32")
    warehouse.prune("bert", step=5, save_mask="mask.json", remove=5)
    model = CLASSIFIER.from_pretrained(folder, attn_implementation="eager")
    weights = [layer.attention.output.dense.weight for layer in model.bert.encoder.layer]

    def importance():
        """On the first document. A gate's gradient is that of its slice, times the slice."""
        total = np.zeros((3, 4))
        for (ids,) in tuples(warehouse, "SELECT token_ids FROM sequences WHERE run = 'bert' AND seq < 15"):
            gradients = torch.autograd.grad(model(torch.tensor([ids]), labels=torch.tensor([1])).loss, weights)
            total += [
                (g * w).view(32, 4, 8).sum((0, 2)).abs().tolist() for g, w in zip(gradients, weights, strict=True)
            ]
        return total / np.linalg.norm(total, axis=1, keepdims=True).clip(1e-30)

    first, order = importance(), []
    for count in (5, 10, 12):
        now = importance()
        order += sorted((head for head in np.ndindex(3, 4) if head not in order), key=now.__getitem__)[
            : count - len(order)
        ]
        for layer, head in order:
            weights[layer].data[:, 8 * head : 8 * head + 8] = 0
        query = "SELECT loss, accuracy FROM pruning_curve WHERE ordering = 'importance' AND removed = ?"
        assert tuples(warehouse, query, [count])[0] == pytest.approx(
            plain_scores(model, warehouse, "bert")[15:, :2].mean(0), abs=1e-4
        )
        if count == 5:
            ids = value(warehouse, "SELECT token_ids FROM sequences WHERE seq = 0")
            pruned = reference.token_attention(model, ids)
    expected = {(layer + 1, head + 1): (first[layer, head], 12 - at) for at, (layer, head) in enumerate(order)}
    assert_rows(warehouse, "SELECT layer, head, importance, rank FROM head_importance", expected, 2, 1e-4)

    removed = sorted(order[:5])
    assert json.loads(Path("mask.json").read_text())["removed"] == [
        f"{layer + 1}-{head + 1}" for layer, head in removed
    ]
    for run, mask in (("whole", None), ("pruned", "mask.json")):
        warehouse.ingest(folder, limit=3, run=run, mask=mask, level="token", precision="float32")
    pruned[*np.transpose(removed)] = np.nan
    found = stored_matrix(warehouse, "pruned", 0)
    np.testing.assert_allclose(found, pruned[:, : found.shape[1]], atol=2e-5)
    warehouse.analyze.change("pruned", "whole")
    assert tuples(warehouse, "SELECT DISTINCT layer, jsd > 1e-6 FROM head_change ORDER BY layer") == [
        (1, False),
        (2, True),
        (3, True),
    ]

    entropy = np.ravel(tuples(warehouse, "SELECT entropy FROM head_stats WHERE run = 'bert' ORDER BY layer, head"))
    query = """SELECT heads, r_squared FROM head_correlations('bert', 'bert')
        WHERE metric_a = 'entropy' AND metric_b = 'importance'"""
    assert tuples(warehouse, query) == [
        (12, pytest.approx(stats.linregress(entropy, first.ravel()).rvalue ** 2, abs=1e-4))
    ]
    metrics = (
        "SELECT layer, head, max(value) FILTER (metric = 'importance'), sum(value) FILTER (metric = 'importance_rank')"
    )
    assert_rows(warehouse, f"{metrics} FROM head_metrics WHERE run = 'bert' GROUP BY ALL", expected, 2, 1e-4)
    assert tuples(warehouse, "SELECT DISTINCT count(*) FROM head_metrics GROUP BY run, layer, head, metric") == [(1,)]


def test_a_saved_mask_leaves_a_head(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), limit=2, doc_column="none")
    warehouse.prune("gpt2", step=12, repeats=1, tolerance=1, save_mask="mask.json")
    warehouse.ingest(like="gpt2", mask="mask.json", run="pruned")
    assert tuples(warehouse, "SELECT count(*) FROM heads WHERE run = 'pruned'") == [(1,)]
