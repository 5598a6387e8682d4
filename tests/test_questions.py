"""Question-answering corpora, their predictions, the layer figures, and edge probing."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import data, tuples, value
from scipy.spatial import distance
from test_readers import read

from attnwh import AttnwhError
from attnwh.analysis import replay
from attnwh.ingest.answers import score

QA = transformers.AutoModelForQuestionAnswering
CONTEXT = "The sea is cold. It rises in spring. We go home."


def squad(*questions, context=CONTEXT):
    qas = [
        {"id": n, "question": q, "answers": [{"text": a, "answer_start": at}]} for n, (q, a, at) in enumerate(questions)
    ]
    return json.dumps({"data": [{"title": "T", "paragraphs": [{"context": context, "qas": qas}]}]})


def spans(record, name):
    return [record.text[span.start : span.end] for span in record.spans if span.name == name]


def test_squad():
    good, bad = read("q.json", squad(("When? ", "in spring", 26), ("Who?", "They", 0)))
    assert [good.text[a:b] for a, b in good.segments] == ["When?", CONTEXT]
    assert (spans(good, "answer"), spans(good, "supporting fact")) == (["in spring"], ["It rises in spring."])
    assert (good.doc, len(spans(good, "other sentence"))) == ("T", 2)
    assert "not in its context" in bad.skip


def test_the_public_files():
    xquad = read(data("xquad/xquad.en.json"), limit=50)
    assert all(spans(record, "answer") == record.meta["answers"] for record in xquad)
    raw = json.loads(data("hotpotqa/qa_train.json").read_text("utf-8"))[:20]
    for item, record in zip(raw, read(data("hotpotqa/qa_train.json"), limit=20), strict=True):
        facts = {dict(item["context"])[title][n].strip() for title, n in item["supporting_facts"]}
        assert set(spans(record, "supporting fact")) == facts
        assert record.skip or spans(record, "answer") == [item["answer"]]
        assert bool(record.skip) == (item["answer"] in ("yes", "no"))
    story = read(data("babi/qa2_two-supporting-facts_train.txt"), limit=30)
    assert all(len(spans(r, "supporting fact")) == 2 and spans(r, "answer") == [r.label] for r in story)
    entities = data("uner-english-ewt/en_ewt-ud-dev.iob2")
    tags = [line.split("\t")[2] for line in entities.read_text("utf-8").splitlines() if line[:1].isdigit()]
    assert [span.label for record in read(entities) for span in record.spans] == [t[2:] for t in tags if t[0] == "B"]
    first = read(data("semeval2010-task8/TRAIN_FILE.TXT"), limit=1)[0]
    assert (spans(first, "e1"), spans(first, "e2"), first.label) == (
        ["configuration"],
        ["elements"],
        "Component-Whole(e2,e1)",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (squad(("Why?", "sea", 4)).replace('"question"', '"q"'), "paragraph 1, this is not SQuAD"),
        (squad(("Why?", "sea", "x")), "not SQuAD"),
        ('[{"supporting_facts": [], "question": "Why?"}]', "question 1 is not HotpotQA"),
        ("1 It rains.\n2 Why?\train\t7\n", "line 2: a supporting fact"),
        ("1 It rains.\n2 Why?\train\t1\nnonsense\n", "line 3: expected"),
        ('1\t"<e1>a</e1> b"\nOther\n', "line 1: expected <e1>"),
    ],
)
def test_malformed_files(content, message):
    with pytest.raises(AttnwhError, match=message):
        read("q", content)


def test_scores_worked_on_paper():
    assert score("The Spring.", ["autumn", "spring"]) == (True, 1)
    assert score("in early spring", ["spring"]) == (False, 0.5)


def test_a_long_context_is_cut_around_its_facts(cli, warehouse, tiny):
    lines = [f"{n} {letter} {letter}." for n, letter in enumerate("abcdefghi", 1)]
    Path("story.txt").write_text("\n".join([*lines, "10 x?\tb\t2 8\n"]))
    result = cli("ingest", "--model", tiny("bert"), "--corpus", "story.txt", "--annotator", "none", "--max-tokens", 16)
    assert "no question-answering head" in result.err
    query = """SELECT string_agg(form, '' ORDER BY idx) FILTER (idx >= 0), count(word), bool_and(truncated)
        FROM words, sequences"""
    assert tuples(warehouse, query) == [("[CLS]x?[SEP].bb.c.hh.i[SEP]", 29, True)]


def test_predictions_and_layers(warehouse, tiny):
    Path("q.json").write_text(squad(("When does it rise?", "in spring", 26), ("What is cold?", "The sea", 0)))
    warehouse.ingest(tiny("bert", QA), corpus="q.json", annotator="none")
    warehouse.analyze.layers("bert", seq=[0], k=3)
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
    query = "SELECT predicted, exact_match, f1 FROM predictions WHERE seq = 0"
    assert tuples(warehouse, query) == [pytest.approx((answer, *score(answer, ["in spring"])))]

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
    assert tuples(warehouse, query) == [pytest.approx((close[1], (close[0] + close[2]) / 2, apart), abs=1e-4)]
    means = "SELECT avg(to_facts - to_others), avg(answer_separation) FROM layer_sequences WHERE layer = 2"
    query = "SELECT fact_advantage, answer_separation FROM layer_phases WHERE layer = 2 AND answers = 'all'"
    assert tuples(warehouse, query) == [pytest.approx(tuples(warehouse, means)[0])]

    points = np.array(tuples(warehouse, "SELECT x, y FROM layer_points ORDER BY layer, idx")).reshape(4, -1, 2)
    u, s, _ = np.linalg.svd(centred)
    np.testing.assert_allclose(distance.pdist(points[2]), distance.pdist(u[:, :2] * s[:2]), atol=1e-3)
    overlap = points[2].T @ points[1]  # no further turn or mirror would bring them closer
    assert np.trace(overlap) == pytest.approx(np.linalg.svd(overlap)[1].sum())
    roles = [role for (role,) in tuples(warehouse, "SELECT role FROM layer_points WHERE layer = 0 ORDER BY idx")]
    assert (roles[:5], roles[12:14]) == (["question"] * 5, ["answer"] * 2)
    assert value(warehouse, "SELECT max(cluster) FROM layer_points") == 3


def test_finetune_learns_to_extract(warehouse, tiny):
    chance, articles = random.Random(0), []
    for _ in range(150):
        letters = chance.sample("abcdefg7", 8)
        articles += json.loads(squad(("Number?", "7", 2 * letters.index("7")), context=" ".join(letters)))["data"]
    Path("q.json").write_text(json.dumps({"data": [article | {"title": n} for n, article in enumerate(articles)]}))
    options = {"epochs": 6, "learning_rate": 0.003, "batch_size": 16}
    assert (
        warehouse.finetune(tiny("bert", initializer_range=0.05), corpus="q.json", output="qa", **options).accuracy == 1
    )
    warehouse.ingest("qa", corpus="q.json", annotator="none", limit=20)
    assert tuples(warehouse, "SELECT DISTINCT predicted, exact_match, f1 FROM predictions") == [("7", True, 1)]


def test_the_edge_probe_finds_a_planted_signal_and_nothing_else(warehouse, tiny, monkeypatch):
    labels = np.random.default_rng(0).integers(0, 3, 600)
    marks = [{"name": "mine", "start": 2, "end": 3, "label": f"L{label}"} for label in labels]
    rows = [{"text": f"a b {n}", "doc": n // 4, "spans": [mark]} for n, mark in enumerate(marks)]
    Path("c.jsonl").write_text("\n".join(map(json.dumps, rows)))
    warehouse.ingest(tiny("bert"), corpus="c.jsonl", annotator="none", heads="1-1")
    asked = []

    def planted(run, model, options, seqs):
        """Layer 2 has the label at the span. Layer 1 has it at another word."""
        asked.append({seq // 4 for seq in seqs})
        for seq in seqs:
            states = np.random.default_rng(seq).normal(size=(4, 5, 16)).astype(np.float32)
            states[[2, 1], [2, 1], labels[seq]] += 6
            yield seq, states

    monkeypatch.setattr(replay, "word_states", planted)
    warehouse.analyze.edge_probe("bert", span="mine")
    f1, control, n = np.array(tuples(warehouse, "SELECT macro_f1, control_f1, n FROM edge_probe ORDER BY layer")).T
    assert f1[2] > 0.95 > 0.5 > max(*f1[[0, 1, 3]], *control)
    assert (n[0], asked[0] & asked[1], len(asked[0] | asked[1])) == (120, set(), 150)
    with pytest.raises(AttnwhError, match="SemEval"):
        warehouse.analyze.edge_probe("bert", task="relations")


@pytest.mark.parametrize(
    ("task", "corpus", "options"),
    [
        ("entities", "uner-english-ewt/en_ewt-ud-dev.iob2", {"sample": 150}),
        ("coreference", "ud-english-gum/en_gum-ud-dev.conllu", {"window": 24, "sample": 80}),
        ("relations", "semeval2010-task8/TEST_FILE_FULL.TXT", {"limit": 80}),
        ("question-type", "trec/TREC.test", {"limit": 80}),
        ("supporting-facts", "babi/qa15_basic-deduction_test.txt", {"limit": 40}),
    ],
)
def test_the_five_tasks_run_from_their_public_formats(warehouse, tiny, task, corpus, options):
    warehouse.ingest(tiny("bert"), corpus=data(corpus), annotator="none", heads="1-1", too_long="truncate", **options)
    warehouse.analyze.edge_probe("bert", task=task)
    assert tuples(warehouse, "SELECT task, count(*), min(n) > 5 FROM edge_probe GROUP BY task") == [(task, 4, True)]
