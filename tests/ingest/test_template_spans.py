"""The spans that --template keeps, and those that --sentence-spans adds."""

import json
from pathlib import Path

import pytest
from corpora import CONTEXT, jsonl, read, squad
from helpers import data, tuples

from attnwh import AttnwhError

TEMPLATE = r"Text: {context}\nQuestion: {question}"
QUESTION = {"question": "When?", "answers": {"text": ["in spring"], "answer_start": [26]}}


def covered(record):
    return sorted((span.name, record.text[span.start : span.end]) for span in record.spans)


def test_squad_keeps_its_spans_as_json_and_as_rows():
    content = squad(("When?", "in spring", 26))
    (plain,), (prompt,) = read("q.json", content), read("q.json", content, template=TEMPLATE)
    (from_row,) = read(jsonl("q.jsonl", QUESTION | {"context": CONTEXT, "title": "T"}), template=TEMPLATE)
    for record in (prompt, from_row):
        assert (record.text, record.doc) == (f"Text: {CONTEXT}\nQuestion: When?", "T")
        assert covered(record) == sorted([*covered(plain), ("context", CONTEXT)])
    assert ("answer", "in spring") in covered(prompt)
    (alone,) = read("q.json", content, template="{question}")
    assert covered(alone) == [("question", "When?")]


def test_hotpotqa_keeps_its_supporting_facts():
    path = data("hotpotqa/qa_train.json")
    records = read(path, limit=10, template=TEMPLATE)
    assert sum(not record.skip for record in records) > 5
    for record, item in zip(records, json.loads(Path(path).read_text(encoding="utf-8")), strict=False):
        facts = [dict(item["context"])[title][number].strip() for title, number in item["supporting_facts"]]
        found = [text for name, text in covered(record) if name == "supporting fact"]
        assert found == ([] if record.skip else sorted(facts))


def test_sentences_end_where_their_spans_do(reused, tiny):
    row = {"passages": ["It is so. The sea is", "cold. A tide"], "question": "Is it? So"}
    options = {"corpus": [row], "annotator": "none", "template": "Read {passages} and {question}", "as_chat": True}
    reused.ingest(tiny("llama"), run="r", sentence_spans="passages", from_span="sentence", **options)
    query = """
        SELECT spans.label, text[char_start + 1 : char_end] FROM spans JOIN sequences USING (run, seq)
        WHERE name = 'sentence' ORDER BY char_start"""
    assert tuples(reused, query) == [("0", "It is so."), ("1", "The sea is"), ("2", "cold."), ("3", "A tide")]
    with pytest.raises(AttnwhError, match=r"no span of that name\. Its spans are passages, question, user"):
        reused.ingest(tiny("llama"), run="other", sentence_spans="context", **options)
    with pytest.raises(AttnwhError, match="has spans named 'sentence' already"):
        reused.ingest(tiny("llama"), corpus=[{"sentence": "So."}], template="{sentence}", sentence_spans="sentence")
