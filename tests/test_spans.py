"""Spans, chats, generation and surprisal."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
import transformers
from helpers import assert_rows, stored_matrix, tuples, value

from attnwh import AttnwhError
from attnwh.ingest.readers import DEMO


def jsonl(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_span_attention(warehouse, tiny, family):
    warehouse.ingest(tiny(family), limit=2, precision="float32")
    s = reference.sentences(tiny(family), DEMO, limit=2)[1]
    where = dict(enumerate(tuples(warehouse, "SELECT char_start, char_end FROM words WHERE seq = 1 ORDER BY idx")))
    rows = [
        {"seq": 1, "name": "x", "start": where[1][0], "end": where[2][1]},
        {"seq": 1, "name": "x", "start": where[2][0], "end": where[2][0] + 1},  # counted once
        {"seq": 1, "name": "x", "start": where[7][0], "end": where[7][1]},
        {"id": "tides-2", "spans": [[where[4][1] - 1, where[5][0] + 1, "y"]]},  # a part of a word takes it in
    ]
    assert warehouse.annotate(family, jsonl("s.jsonl", *rows)).spans == 4
    members = {"x": [1, 2, 7], "y": [4, 5]}
    assert tuples(warehouse, "SELECT name, list(idx ORDER BY idx) FROM span_words GROUP BY name ORDER BY name") == [
        *members.items()
    ]
    expected = {
        (layer, head, src, dst): [m[np.ix_(members[src], members[dst])].sum(1).mean() for m in (a, s.uniform)]
        for layer, head, [(_, a)] in reference.heads([s])
        for src in members
        for dst in members
    }
    assert_rows(
        warehouse, "SELECT layer, head, src_span, dst_span, attention, uniform FROM span_attention", expected, 4
    )


def test_spans_come_with_the_corpus_follow_windows_and_are_replaced_by_name(warehouse, tiny):
    corpus = jsonl("c.jsonl", {"text": "aa bb cc dd", "spans": [{"name": "own", "text": "bb cc", "label": "L"}]})
    warehouse.ingest(tiny("bert"), corpus=corpus, annotator="none", window=2)
    warehouse.annotate(
        "bert", jsonl("s.jsonl", {"seq": 0, "name": "p", "text": "aa"}, {"seq": 0, "name": "q", "text": "aa"})
    )
    Path("s.csv").write_text("Seq;Name;Start;End\n1;q;3;5\n")
    warehouse.annotate("bert", "s.csv")
    query = """SELECT name, spans.label, text[char_start + 1 : char_end]
        FROM spans JOIN sequences USING (run, seq) ORDER BY ALL"""
    assert tuples(warehouse, query) == [("own", "L", "bb"), ("own", "L", "cc"), ("p", None, "aa"), ("q", None, "dd")]
    with pytest.raises(AttnwhError, match="came with the corpus"):
        warehouse.annotate("bert", jsonl("s.jsonl", {"seq": 0, "name": "own", "text": "aa"}))
    warehouse.ingest(tiny("bert"), limit=1, replace=True)
    assert value(warehouse, "SELECT count(*) FROM spans") == 0


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ({"start": 3, "end": 9}, "outside its text of 8"),
        ({"start": -1, "end": 2}, "outside its text"),
        ({"start": 2, "end": 2}, "empty"),
        ({"start": 0.5, "end": 2}, "whole number"),
        ({"start": 0, "end": 2, "text": "bb"}, "covers 'aa'"),
        ({"text": "aa"}, "exactly once"),
        ({"text": "bb", "segment": 1}, "segment 1"),
        ({"text": "bb", "name": None}, "no name"),
    ],
)
def test_a_bad_span_names_its_row(warehouse, tiny, span, message):
    good, bad = {"name": "x", "text": "bb"}, {"name": "x"} | span
    rows = [{"text": "aa bb aa", "spans": [span]} for span in (good, bad)]
    with pytest.raises(AttnwhError, match=f"c.jsonl, line 2: .*{message}"):
        warehouse.ingest(tiny("bert"), corpus=jsonl("c.jsonl", *rows), annotator="none")
    warehouse.ingest(tiny("bert"), corpus=jsonl("c.jsonl", rows[0]), annotator="none")
    with pytest.raises(AttnwhError, match=f"s.jsonl, line 2: .*{message}"):
        warehouse.annotate("bert", jsonl("s.jsonl", good | {"seq": 0}, bad | {"seq": 0}))


MESSAGES = [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Is the café 🍎 open?"}]


def assert_chat(warehouse, name, count):
    """The ids are those of transformers' template and greedy search, and each word is spelt by its tokens."""
    corpus = jsonl("c.jsonl", {"messages": MESSAGES, "topic": "hours"})
    warehouse.ingest(name, corpus=corpus, annotator="none", generate=count, run="chat", precision="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=count)[0].tolist()
    answer = tokenizer.decode(ids[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    assert tuples(warehouse, "SELECT token_ids, text, meta FROM sequences") == [
        (ids, f" Be brief. \n\nIs the café 🍎 open?\n\n{answer}", '{"topic": "hours"}')
    ]
    query = """SELECT role, turn, generated, string_agg(form, '' ORDER BY idx)
        FROM words WHERE word > 0 GROUP BY ALL ORDER BY turn"""
    assert tuples(warehouse, query) == [
        ("system", 0, False, "Bebrief."),
        ("user", 1, False, "Isthecafé🍎open?"),
        ("assistant", 2, True, "".join(answer.split())),
    ]
    query = """SELECT form, list(token_ids[token + 1] ORDER BY token) FROM words, sequences,
        (SELECT unnest(token) AS token, unnest(position) AS position FROM alignments)
        WHERE position = idx AND word > 0 GROUP BY idx, form"""
    assert all(form in tokenizer.decode(own) for form, own in tuples(warehouse, query))
    assert value(warehouse, "SELECT count(*) FROM words WHERE special = 'template' AND role IS NULL") > 3
    np.testing.assert_allclose(np.nansum(stored_matrix(warehouse, "chat", 0), -1), 1, atol=1e-5)
    query = "SELECT max(attention) FROM span_attention WHERE src_span = ? AND dst_span = ?"
    assert value(warehouse, query, ["generated", "system"]) > value(warehouse, query, ["system", "generated"]) == 0


def test_a_chat_with_its_continuation(warehouse, tiny):
    assert_chat(warehouse, tiny("llama"), 20)


@pytest.mark.real
def test_a_real_chat_model(warehouse):
    assert_chat(warehouse, "HuggingFaceTB/SmolLM2-135M-Instruct", 12)


def test_a_marker_in_a_message_stays_text_and_a_plain_model_is_refused(warehouse, tiny):
    corpus = jsonl("c.jsonl", {"messages": [{"role": "user", "content": "a <|endoftext|> b"}]})
    warehouse.ingest(tiny("llama"), corpus=corpus, annotator="none")
    assert value(warehouse, "SELECT token_ids FROM sequences").count(0) == 1
    with pytest.raises(AttnwhError, match="no chat template"):
        warehouse.ingest(tiny("gpt2"), corpus=corpus, annotator="none")
    with pytest.raises(AttnwhError, match="cannot --generate"):
        warehouse.ingest(tiny("bert"), generate=3)


def test_surprisal(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), limit=6, feed="words")
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(tiny("gpt2")), {}
    for seq, (_, rows) in enumerate(list(reference.treebank(DEMO))[:6]):
        ids, expected[seq, 0] = [0], [None]
        for idx, row in enumerate(rows, 1):
            expected[seq, idx] = [0]
            for id in tokenizer.encode(" " * (idx > 1) + row[1]):
                expected[seq, idx][0] -= math.log2(model(torch.tensor([ids])).logits[0, -1].softmax(0)[id].item())
                ids.append(id)
    assert_rows(warehouse, "SELECT seq, idx, surprisal FROM words", expected, 2, 1e-3)
