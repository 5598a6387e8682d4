"""Chats and their continuations, against transformers' own template and greedy search."""

import numpy as np
import pytest
import torch
import transformers
from corpora import jsonl
from helpers import stored_matrix, tuples, value

from attnwh import AttnwhError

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
