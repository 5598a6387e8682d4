"""The question-answering and probing corpora."""

import json

import pytest
from corpora import CONTEXT, read, squad
from helpers import data

from attnwh import AttnwhError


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
