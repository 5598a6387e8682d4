"""What is stored equals what transformers computes for that one input, whatever else is in its batch."""

from functools import cache

import families
import hooks
import numpy as np
import pytest
import reference
import tiny as checkpoints
import torch
import transformers as t
import unusual
from helpers import stored_matrices, tuples, value
from hypothesis import example, given, settings
from hypothesis import strategies as st

import attnwh
from attnwh import AttnwhError
from attnwh.models.network import batching

CAUSAL, MASKED, CLASSIFIER = t.AutoModelForCausalLM, t.AutoModelForMaskedLM, unusual.CLASSIFIER
EXACT = {"annotator": "none", "level": "token", "precision": "float32"}
NEW_TOKENS = 5
FOILS = {"fills": "of it", "answers": "and the"}  # of as many tokens as the answer, and of more
# For each, its task and how to make it.
MODELS = {
    "gpt2": ("answers", lambda folder: checkpoints.save("gpt2", folder)),
    "longrope": ("answers", lambda folder: unusual.rescaled(folder, "longrope")),
    "dynamic": ("answers", lambda folder: unusual.rescaled(folder, "dynamic")),
    "longrope generating": ("generates", lambda folder: unusual.rescaled(folder, "longrope")),
    "dynamic generating": ("generates", lambda folder: unusual.rescaled(folder, "dynamic")),
    "gemma2 generating": ("generates", lambda folder: families.save(families.make("gemma2"), folder)),
    "chat": ("chats", lambda folder: unusual.chat_model(folder, unusual.BARE_TEMPLATE)),
    "roberta": ("fills", lambda folder: checkpoints.save("roberta", folder, MASKED)),
    "reward": ("scores", unusual.reward_model),
    "gpt2 reranker": ("scores pairs", lambda folder: checkpoints.save("gpt2", folder, CLASSIFIER, num_labels=1)),
    "xlnet reranker": ("scores pairs", lambda folder: checkpoints.save("xlnet", folder, CLASSIFIER, num_labels=1)),
    "gpt2 given types": ("scores pairs", lambda folder: unusual.with_types(folder, "gpt2", CLASSIFIER, given=True)),
    "bert given none": ("scores pairs", lambda folder: unusual.with_types(folder, "bert", CLASSIFIER, given=False)),
    "bert reranker": ("scores pairs", lambda folder: checkpoints.save("bert", folder, CLASSIFIER, num_labels=1)),
}
TEXT = st.lists(st.sampled_from(["the", "was", "of", "it", "Is", "a"]), min_size=1, max_size=18).map(" ".join)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`made(name)` is the folder of one of the MODELS."""
    return cache(lambda name: MODELS[name][1](tmp_path_factory.mktemp("model") / "m"))


def request_for(task, texts):
    """The corpus and the options that put these texts to a model."""
    if task == "generates":
        return {"corpus": texts, "generate": NEW_TOKENS}
    if task == "chats":
        return {"corpus": texts, "generate": NEW_TOKENS, "as_chat": True}
    if task == "scores":
        return {"corpus": texts}
    if task == "scores pairs":
        return {"corpus": [{"text": text, "text_pair": "it is"} for text in texts]}
    rows = [{"text": text + " <mask>" * (task == "fills"), "answer": "is a", "foil": FOILS[task]} for text in texts]
    return {"corpus": rows, "answer_column": "answer", "foil_column": "foil"}


@torch.no_grad()
def plainly(task, folder, text):
    """The ids, the weights and the prediction of plain transformers, with a model that has seen no other input."""
    auto = CLASSIFIER if "scores" in task else MASKED if task == "fills" else CAUSAL
    (model, tokenizer), predicted, types = unusual.load(folder, auto), None, None
    if task == "chats":
        ids = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True).input_ids
    elif task == "scores pairs":
        inputs = tokenizer(text, "it is")
        ids, types = inputs.input_ids, inputs.get("token_type_ids")
    else:
        ids = tokenizer(text + "<mask>" * (task == "fills")).input_ids  # the space before it is the answer's
    if task in ("answers", "generates") and ids[0] not in tokenizer.all_special_ids:
        ids = [tokenizer.bos_token_id, *ids]  # the one token that attnwh adds, and says so
    if task in ("generates", "chats"):
        ids = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
    weights = reference.token_attention(model, ids, types)
    if "scores" in task:
        predicted = model(torch.tensor([ids]), **{"token_type_ids": torch.tensor([types])} if types else {}).logits
    elif task in ("answers", "fills"):
        answer, foil = (tokenizer.encode(each, add_special_tokens=False) for each in (" is a", f" {FOILS[task]}"))
        mask = tokenizer.mask_token_id if task == "fills" else None
        predicted = hooks.logprob(model, ids, answer, mask) - hooks.logprob(model, ids, foil, mask)
    return ids, weights, None if predicted is None else predicted.item()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=3)
@given(texts=st.lists(TEXT, min_size=2, max_size=4), batch_tokens=st.sampled_from([40, 4096]))
@example(texts=["it is", "so" + " is" * 11, "so" + " of" * 20, "so" + " was" * 24], batch_tokens=4096)
def test_a_sequence_gives_what_it_gives_alone_in_transformers(made, tmp_path_factory, name, texts, batch_tokens):
    task, folder = MODELS[name][0], made(name)
    with attnwh.open(tmp_path_factory.mktemp("own") / "warehouse.duckdb") as warehouse:
        warehouse.ingest(folder, run="r", batch_tokens=batch_tokens, **request_for(task, texts), **EXACT)
        query = "SELECT token_ids, coalesce(score, margin) FROM sequences LEFT JOIN predictions USING (run, seq)"
        stored, matrices = tuples(warehouse, f"{query} ORDER BY seq"), stored_matrices(warehouse, "r")
    for seq, (text, (ids, predicted)) in enumerate(zip(texts, stored, strict=True)):
        own_ids, weights, own_prediction = plainly(task, folder, text)
        assert ids == own_ids
        np.testing.assert_allclose(np.nan_to_num(matrices[seq]), weights, atol=5e-5)
        assert predicted == pytest.approx(own_prediction, abs=1e-3)


def test_ablation_does_not_depend_on_the_batch_either(warehouse):
    rows = [{"text": text, "answer": "the", "foil": "of"} for text in ("it is in", "and " * 24 + "so")]
    options = {"answer_column": "answer", "foil_column": "foil", "annotator": "none", "no_attention": True}
    model = unusual.rescaled("m", "longrope")
    for run, corpus in {"alone": rows[:1], "beside": rows}.items():
        warehouse.ingest(model, corpus=corpus, run=run, **options)
        warehouse.ablate(run)
    query = "SELECT list(margin_change ORDER BY layer, head) FROM ablation_sequences WHERE seq = 0 GROUP BY run"
    (one,), (other,) = tuples(warehouse, query)
    assert one == pytest.approx(other, abs=1e-4) and max(map(abs, one)) > 0.1


@pytest.mark.parametrize(
    ("leak", "allowed"),
    [
        (lambda states, mask: 0, "right"),
        (lambda states, mask: states.mean(1, keepdim=True), "never"),  # it sees the padding
        (lambda states, mask: states[:, :1].mean(0), "alone"),  # it sees its neighbour
    ],
)
def test_a_model_that_notices_its_batch_gets_a_stricter_one(leak, allowed):
    def run(inputs):
        states = inputs.tokens[..., None].float()
        return states + leak(states, inputs.present)

    assert batching.safe_padding(run, "right", 0, torch.device("cpu")) == allowed


def test_a_small_leak_from_the_padding_is_found_in_a_16_bit_type(warehouse):
    """MobileBERT embeds each token with its neighbours."""
    sizes = {"true_hidden_size": 32, "intra_bottleneck_size": 32, "num_feedforward_networks": 1}
    model = families.make("mobilebert", normalization_type="layer_norm", **sizes)
    embeddings = model.embeddings.word_embeddings.weight.data
    embeddings[0] = 0.15 * embeddings[9]
    for run, corpus in {"alone": ["it is"], "beside": ["it is", "so of the it was a"]}.items():
        warehouse.ingest(families.save(model, "m"), corpus=corpus, run=run, dtype="bfloat16", **EXACT)
    np.testing.assert_allclose(*(stored_matrices(warehouse, run)[0] for run in ("alone", "beside")), atol=1e-3)


def test_generation_gets_the_token_types_that_the_tokenizer_gives(warehouse):
    model, tokenizer = unusual.load(unusual.with_types("m", "gpt2", given=True))
    warehouse.ingest("m", corpus=["it is"], generate=NEW_TOKENS, no_bos=True, **EXACT)
    expected = model.generate(**tokenizer("it is", return_tensors="pt"), do_sample=False, max_new_tokens=NEW_TOKENS)
    assert value(warehouse, "SELECT token_ids FROM sequences") == expected[0].tolist()


@pytest.mark.parametrize("kind", ["yarn", "dynamic", "linear"])
def test_scaled_positions_allow_longer_inputs(warehouse, kind):
    folder, corpus = unusual.rescaled("m", kind), ["of " * 50 + "it", "of " * 70 + "it"]
    assert "over 64" in warehouse.ingest(folder, corpus=corpus, **EXACT).first_reason
    expected = reference.token_attention(unusual.load(folder)[0], value(warehouse, "SELECT token_ids FROM sequences"))
    np.testing.assert_allclose(np.nan_to_num(stored_matrices(warehouse, "m")[0]), expected, atol=5e-5)
    with pytest.raises(AttnwhError, match="Its limit is 64"):
        warehouse.ingest(folder, corpus=corpus, max_tokens=65, run="more", **EXACT)


def test_a_checkpoints_own_penalties_do_not_reach_generation(warehouse):
    folder = checkpoints.save("gpt2", "m")
    ids, *_ = plainly("generates", folder, "it is")
    unusual.edit("m/generation_config.json", suppress_tokens=ids[-NEW_TOKENS:], do_sample=True, num_beams=3)
    warehouse.ingest(folder, corpus=["it is"], generate=NEW_TOKENS, **EXACT)
    assert value(warehouse, "SELECT token_ids FROM sequences") == ids
