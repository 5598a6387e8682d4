"""A question's words through the layers, and the model's answer to it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from corpora import CONTEXT, squad
from helpers import tuples, value
from scipy.spatial import distance

QA = transformers.AutoModelForQuestionAnswering


def test_predictions_and_layers(reused, tiny):
    Path("q.json").write_text(squad(("When does it rise?", "in spring", 26), ("What is cold?", "The sea", 0)))
    reused.ingest(tiny("bert", QA), corpus="q.json", annotator="none")
    reused.analyze.layers("bert", seq=[0], k=3)
    model, tokenizer = (
        QA.from_pretrained(tiny("bert", QA)),
        transformers.AutoTokenizer.from_pretrained(tiny("bert", QA)),
    )
    inputs = tokenizer("When does it rise?", CONTEXT, return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs, output_hidden_states=True)
    context = [n for n, segment in enumerate(inputs.sequence_ids()) if segment == 1]
    first, last = max(
        ((a, b) for a in context for b in context if a <= b < a + 30),
        key=lambda s: output.start_logits[0, s[0]] + output.end_logits[0, s[1]],
    )
    answer = CONTEXT[inputs.token_to_chars(first).start : inputs.token_to_chars(last).end]
    probability = output.start_logits[0].softmax(0)[first] * output.end_logits[0].softmax(0)[last]
    ends = [torch.tensor([inputs.char_to_token(at, sequence_index=1)]) for at in (26, 34)]
    loss = model(**inputs, start_positions=ends[0], end_positions=ends[1]).loss
    query = "SELECT predicted, expected, probability, loss FROM predictions WHERE seq = 0"
    assert tuples(reused, query) == [pytest.approx((answer, "in spring", probability.item(), loss.item()), abs=1e-4)]

    words = list(zip(inputs.sequence_ids(), inputs.word_ids(), strict=True))
    real = list(dict.fromkeys(word for word in words if word[0] is not None))  # 5 of the question, then 5, 5 and 4
    states = np.stack([torch.cat(output.hidden_states)[:, [w == word for w in words]].mean(1) for word in real], axis=1)
    centred = states[2] - states[2].mean(0)
    close = [
        1 - distance.cosine(centred[:5].mean(0), centred[part].mean(0))
        for part in (np.s_[5:10], np.s_[10:15], np.s_[15:])
    ]
    rest = np.delete(states[2], [12, 13], 0)
    apart = (
        np.linalg.norm(states[2][[12, 13]] - rest.mean(0), axis=1).mean()
        / np.linalg.norm(rest - rest.mean(0), axis=1).mean()
    )
    query = "SELECT to_facts, to_others, answer_separation FROM layer_sequences WHERE seq = 0 AND layer = 2"
    assert tuples(reused, query) == [pytest.approx((close[1], (close[0] + close[2]) / 2, apart), abs=1e-4)]
    means = "SELECT avg(to_facts - to_others), avg(answer_separation) FROM layer_sequences WHERE layer = 2"
    query = "SELECT fact_advantage, answer_separation FROM layer_phases WHERE layer = 2 AND answers = 'all'"
    assert tuples(reused, query) == [pytest.approx(tuples(reused, means)[0])]

    points = np.array(tuples(reused, "SELECT x, y FROM layer_points ORDER BY layer, idx")).reshape(4, -1, 2)
    u, s, _ = np.linalg.svd(centred)
    np.testing.assert_allclose(distance.pdist(points[2]), distance.pdist(u[:, :2] * s[:2]), atol=1e-3)
    overlap = points[2].T @ points[1]  # no further turn or mirror would bring them closer
    assert np.trace(overlap) == pytest.approx(np.linalg.svd(overlap)[1].sum())
    roles = [role for (role,) in tuples(reused, "SELECT role FROM layer_points WHERE layer = 0 ORDER BY idx")]
    assert (roles[:5], roles[12:14]) == (["question"] * 5, ["answer"] * 2)
    assert value(reused, "SELECT max(cluster) FROM layer_points") == 3


def test_the_default_pictures_pass_over_a_title(reused, tiny):
    reused.ingest(tiny("bert"), corpus=["Tides", "The tide comes in."], annotator="none")
    reused.analyze.layers("bert")
    assert tuples(reused, "SELECT DISTINCT seq FROM layer_points") == [(1,)]
