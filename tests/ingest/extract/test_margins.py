"""`--answer-column` and `--foil-column`, against plain transformers on one sequence at a time."""

import csv
import json
import math
from functools import partial
from pathlib import Path

import hooks
import pytest
import torch
import transformers
from helpers import assert_rows, contents, tuples, value

from attnwh import AttnwhError

MASKED = transformers.AutoModelForMaskedLM
BOTH = {"answer_column": "answer", "foil_column": "foil", "annotator": "none"}
PAIRS = [("the", "and"), ("tide", "of"), ("a", "long wait"), ("xyz", "xqz")]
FIGURES = "SELECT seq, answer_logprob, foil_logprob, margin, correct, predicted FROM predictions"


def rows(text, pairs=PAIRS):
    return [{"text": text, "answer": answer, "foil": foil} for answer, foil in pairs]


def expected(folder, auto, ids, space=" ", mask=None):
    model, tokenizer = auto.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    found = {}
    for seq, pair in enumerate(PAIRS):
        tokens = (tokenizer.encode(space + text, add_special_tokens=False) for text in pair)
        right, wrong = (hooks.logprob(model, ids, own, mask).item() for own in tokens)
        found[seq,] = (right, wrong, right - wrong, right > wrong, pair[right < wrong])
    return found


@pytest.mark.parametrize(("text", "space"), [("it is in", " "), ("it is in ", " "), ("it is in(", "")])
def test_a_causal_model_scores_what_follows_and_stores_only_the_text(warehouse, tiny, text, space):
    warehouse.ingest(tiny("llama"), corpus=rows(text), no_space=not space, **BOTH)
    ids = [0, *transformers.AutoTokenizer.from_pretrained(tiny("llama")).encode(text.strip(), add_special_tokens=False)]
    assert_rows(warehouse, FIGURES, expected(tiny("llama"), transformers.AutoModelForCausalLM, ids, space), 1, 1e-3)
    assert tuples(warehouse, "SELECT DISTINCT token_ids FROM sequences") == [(ids,)]
    warehouse.ingest(tiny("llama"), corpus=rows(text.strip()), annotator="none", run="bare")
    tables = ("words", "attention")
    assert contents(warehouse, "llama", tables) == contents(warehouse, "bare", tables)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_masked_model_scores_it_at_a_mask_for_each_token(warehouse, tiny, family):
    folder = tiny(family, MASKED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = f"it is {tokenizer.mask_token} that goes"
    warehouse.ingest(folder, corpus=[*rows(text), *rows("it is so", PAIRS[:1])], unequal_answers=True, **BOTH)
    pieces = [tokenizer.encode(piece, add_special_tokens=False) for piece in ("it is", " that goes")]
    ids = [tokenizer.cls_token_id, *pieces[0], tokenizer.mask_token_id, *pieces[1], tokenizer.sep_token_id]
    assert_rows(warehouse, FIGURES, expected(folder, MASKED, ids, mask=tokenizer.mask_token_id), 1, 1e-3)
    assert f"needs one {tokenizer.mask_token} in the text" in value(warehouse, "SELECT reason FROM skipped")


def test_a_masked_model_skips_an_answer_and_a_foil_of_unequal_length(warehouse, tiny):
    done = warehouse.ingest(tiny("bert", MASKED), corpus=rows("it is [MASK]", PAIRS[:2]), **BOTH)
    assert tuples(warehouse, "SELECT expected FROM predictions") == [("the",)]
    assert "and its foil 1, and a masked model favours the shorter; see --unequal-answers" in done.first_reason


def test_answers_that_are_token_ids(warehouse, tiny, capfd):
    encode = transformers.AutoTokenizer.from_pretrained(tiny("llama")).encode
    ids = [[encode(f" {text}", add_special_tokens=False) for text in pair] for pair in PAIRS]
    corpus = [{"text": "it is in", "right_idx": " ".join(map(str, right)), "wrong_idx": wrong} for right, wrong in ids]
    options = {"corpus": corpus, "answer_column": "right_idx", "foil_column": "wrong_idx", "annotator": "none"}
    warehouse.ingest(tiny("llama"), dry_run=True, **options | {"foil_column": None})
    assert "If they are token ids, give --answer-ids" in capfd.readouterr().err
    warehouse.ingest(tiny("llama"), answer_ids=True, **options)
    assert "--answer-ids" not in capfd.readouterr().err
    prompt = [0, *encode("it is in", add_special_tokens=False)]
    found = expected(tiny("llama"), transformers.AutoModelForCausalLM, prompt)
    assert_rows(warehouse, FIGURES, {seq: (*row[:-1], f" {row[-1]}") for seq, row in found.items()}, 1, 1e-3)


def test_without_a_foil_every_token_must_be_the_likeliest(warehouse, tiny):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    for word in sorted(
        tokenizer.get_vocab()
    ):  # until one goes on with two whole words, which encode to the same tokens
        ids = [0, *tokenizer.encode(text := f"it {word[1:]}", add_special_tokens=False)]
        said = model.generate(torch.tensor([ids]), max_new_tokens=2, do_sample=False)[0, -2:].tolist()
        tokens = [word, *tokenizer.convert_ids_to_tokens(said)]
        encodes_back = tokenizer.encode(tokenizer.decode(said), add_special_tokens=False) == said
        if encodes_back and all(len(token) > 2 and token[0] == "Ġ" for token in tokens):
            break
    answer = tokenizer.decode(said).strip()
    corpus = rows(text, [(answer, ""), (f"{answer.split()[0]} x", "")])
    warehouse.ingest(tiny("llama"), corpus=corpus, answer_column="answer", annotator="none")
    logprob = hooks.logprob(model, ids, said).item()
    right, wrong = tuples(warehouse, "SELECT correct, predicted, probability, margin FROM predictions ORDER BY seq")
    assert right == pytest.approx((True, answer, math.exp(logprob), logprob), abs=1e-3)
    assert wrong[:3] == (False, answer, None)


def test_a_chats_answer_opens_or_continues_the_assistants_turn(warehouse, tiny):
    asked = [{"role": "user", "content": "is it"}]
    chats = [asked, [*asked, {"role": "assistant", "content": "it is"}]]
    warehouse.ingest(tiny("llama"), corpus=[{"messages": chat, "answer": "so", "foil": "a"} for chat in chats], **BOTH)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    found = tuples(warehouse, "SELECT token_ids, answer_ids FROM sequences JOIN predictions USING (seq) ORDER BY seq")
    ends = [tokenizer.decode(ids + answer).rpartition("|>")[2] for ids, answer in found]
    assert ends == ["assistant: so", "assistant: it is so"]


@pytest.mark.parametrize(
    ("text", "answer", "no_space", "scored"),
    [
        ("it is\n    ", "so", False, "it is\n    so"),
        ("it is\n", " so ", False, "it is\nso"),
        ("it is\n", " so", True, "it is\n so"),
        ("it is", ".\n", True, "it is.\n"),
        ("it is", "\n", True, "it is\n"),
    ],
)
def test_whitespace_is_scored_as_it_stands(warehouse, tiny, text, answer, no_space, scored):
    warehouse.ingest(tiny("llama"), corpus=rows(text, [(answer, ".")]), no_space=no_space, **BOTH)
    ids = value(warehouse, "SELECT token_ids || answer_ids FROM sequences JOIN predictions USING (seq)")
    assert ids[1:] == transformers.AutoTokenizer.from_pretrained(tiny("llama")).encode(scored, add_special_tokens=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_type_that_rounds_the_margin_is_warned_of(warehouse, tiny, capfd, dtype):
    warehouse.ingest(tiny("llama"), corpus=rows("it is"), dtype=dtype, **BOTH)
    assert ("rounds the logits" in capfd.readouterr().err) == (dtype == "bfloat16")


def test_what_cannot_be_scored_is_recorded(warehouse, tiny):
    Path("rows.csv").write_text(f"text,answer,foil\nit is,7,8\nit is,,a\nit is,a,a\nit,s,t\n{'x' * 126},tide,a\n")
    warehouse.ingest(tiny("gpt2"), corpus="rows.csv", no_space=True, **BOTH)
    assert tuples(warehouse, "SELECT seq, expected FROM predictions ORDER BY seq") == [(0, "7"), (3, "s")]
    reasons = [reason for (reason,) in tuples(warehouse, "SELECT reason FROM skipped ORDER BY seq")]
    for reason, words in zip(reasons, ["has no answer", "the same tokens", "too long"], strict=True):
        assert words in reason
    warehouse.ingest(
        tiny("gpt2"),
        corpus=rows("it i", [("n", "x"), ("x", "y")]) + rows("so th", [("e", "x")]),
        run="joined",
        no_space=True,
        **BOTH,
    )
    assert "joins 'n' to the end" in value(warehouse, "SELECT reason FROM skipped WHERE run = 'joined' AND seq = 0")


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gpt2", {"answer_column": "anser"}, "No input has a value for 'anser'"),
        ("gpt2", {"foil_column": "foil"}, "Give --answer-column too"),
        ("gpt2", {"answer_column": "answer", "generate": 2}, "Leave out --generate"),
        ("t5", {"answer_column": "answer"}, "not a causal or masked language model"),
    ],
)
def test_refusals(warehouse, tiny, family, options, message):
    with pytest.raises(AttnwhError, match=message):
        warehouse.ingest(tiny(family), corpus=rows("it is"), annotator="none", **options)


LISTS = {"answer": ["the", "tide", "long wait"], "foil": ["of", "xyz"]}


@pytest.mark.parametrize("form", ["rows", "json in csv", "pandas in csv"])
def test_a_list_means_any_of_its_options(reused, tiny, form):
    corpus = [{"text": "it is in", **LISTS}]
    if form != "rows":
        spell = json.dumps if form == "json in csv" else repr
        with (corpus := Path("lists.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([["text", *LISTS], ["it is in", *map(spell, LISTS.values())]])
    reused.ingest(tiny("llama"), corpus=corpus, **BOTH)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    encode = partial(transformers.AutoTokenizer.from_pretrained(tiny("llama")).encode, add_special_tokens=False)
    right, wrong = (
        {text: hooks.logprob(model, [0, *encode("it is in")], encode(f" {text}")).exp().item() for text in side}
        for side in LISTS.values()
    )
    total, rival = (math.log(sum(side.values())) for side in (right, wrong))
    likelier = right if total > rival else wrong
    row = (total, rival, total - rival, total > rival, max(likelier, key=likelier.get))
    assert_rows(reused, FIGURES, {(0,): row}, 1, 1e-3)


def test_no_probability_is_counted_twice(reused, tiny):
    lists = [["the"], ["the", "the", "the end"], []]
    corpus = [{"text": "it is", "answer": answer, "foil": "of"} for answer in lists]
    reused.ingest(tiny("llama"), corpus=[*corpus, {"text": "it is", "answer": ["a", "of"], "foil": "of"}], **BOTH)
    (first,), (second,) = tuples(reused, "SELECT margin FROM predictions")
    assert second == pytest.approx(first, abs=1e-5)
    reasons = [("it has no answer (item 2)",), ("its answer and its foil are the same tokens (item 3)",)]
    assert tuples(reused, "SELECT reason FROM skipped ORDER BY seq") == reasons


def csv_with(cell):
    with (path := Path("lists.csv")).open("w", newline="") as file:
        csv.writer(file).writerows([["text", "answer", "foil"], ["it is in", cell, "of"]])
    return path


@pytest.mark.parametrize("cell", ["[03, 04]", "[the, a]", "[the]", "[1 2]"])
def test_a_list_without_quotes_is_not_scored_as_one_text(reused, tiny, cell):
    with pytest.raises(AttnwhError, match="may be a list without quotes"):
        reused.ingest(tiny("llama"), corpus=csv_with(cell), **BOTH)


def test_nor_is_it_graded_as_one_output(reused, tiny):
    with pytest.raises(AttnwhError, match="may be a list without quotes"):
        reused.ingest(tiny("llama"), corpus=csv_with("[the, a]"), generate=1, gold_column="answer", annotator="none")


def test_a_number_in_a_cells_list_keeps_its_spelling(reused, tiny):
    reused.ingest(tiny("llama"), corpus=csv_with("[1.50]"), **BOTH)
    assert tuples(reused, "SELECT expected FROM predictions") == [("1.50",)]


@pytest.mark.parametrize(
    ("answer", "foil", "scored"),
    [
        (["f", "x"], ["z"], True),
        (["x", "z"], ["f"], False),
        (["f", "f x", "x"], ["z"], False),
    ],
)
def test_only_a_few_options_may_be_joined_to_the_text(reused, tiny, answer, foil, scored):
    corpus = [{"text": "it is o", "answer": answer, "foil": foil}, {"text": "it", "answer": "x", "foil": "z"}]
    reused.ingest(tiny("llama"), corpus=corpus, no_space=True, **BOTH)
    assert len(tuples(reused, "FROM skipped WHERE reason LIKE 'the tokenizer joins%'")) == (not scored)
