"""Every model family, and the options that choose what a model sees and what is kept."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import reference
import tiny as checkpoints
import torch
import transformers
from helpers import assert_rows, contents, stored_matrices, stored_matrix, tuples, value

from attnwh import AttnwhError
from attnwh.ingest.corpus.reading import DEMO
from attnwh.models.network import onednn

INPUTS = "SELECT seq, text, token_ids, type_ids FROM sequences JOIN alignments USING (run, seq) ORDER BY seq"


def assert_equals_transformers(warehouse, name, run, tolerance=2e-5):
    """Both the token ids and, for those ids alone, the attention."""
    model, tokenizer = reference.load(name)
    stored = stored_matrices(warehouse, run)
    continues_text = (
        model.config.architectures[0].endswith(("ForCausalLM", "LMHeadModel")) and tokenizer.cls_token is None
    )
    for seq, text, ids, _ in tuples(warehouse, INPUTS):
        inputs = tokenizer(text)
        assert ids == [tokenizer.bos_token_id] * continues_text + inputs["input_ids"]
        expected = reference.token_attention(model, ids, inputs.get("token_type_ids"))
        np.testing.assert_allclose(np.nan_to_num(stored[seq]), expected, atol=tolerance)


@pytest.mark.parametrize("family", checkpoints.FAMILIES)
def test_token_level_attention_in_a_padded_batch(reused, tiny, family):
    reused.ingest(tiny(family), limit=12, level="token", precision="float32")
    assert_equals_transformers(reused, tiny(family), family)
    expected = [(family in ("gpt2", "llama"), 2 if family == "llama" else 4)]
    assert tuples(reused, "SELECT causal, kv_heads FROM runs") == expected
    assert tuples(reused, "SELECT count(parent), max(tokens), count(*) > count(DISTINCT (seq, word)) FROM words") == [
        (0, 1, True)
    ]


@pytest.mark.thorough
@pytest.mark.real
@pytest.mark.parametrize(
    "name",
    ["distilbert/distilbert-base-cased", "FacebookAI/roberta-base", "distilbert/distilgpt2", "google-t5/t5-small"],
)
def test_real_checkpoints(reused, name):
    reused.ingest(name, run="r", limit=4, level="token", precision="float32")
    assert_equals_transformers(reused, name, "r", 1e-4)


@pytest.mark.parametrize(
    ("family", "specials"),
    [
        ("bert", ["cls", None, "sep", None, "sep"]),
        ("roberta", ["cls", None, "sep", "sep", None, "sep"]),
        ("xlnet", [None, "sep", None, "sep", "cls"]),
        ("t5", [None, "eos", None, "eos"]),
        ("gpt2", ["bos", None, None]),
    ],
)
def test_a_pair_is_framed_as_the_family_expects(reused, tiny, tmp_path, family, specials):
    (tmp_path / "c.txt").write_text("the\nsea\n")
    reused.ingest(tiny(family), corpus="c.txt", pair=True, annotator="none")
    assert [special for (special,) in tuples(reused, "SELECT special FROM words ORDER BY idx")] == specials
    assert tuples(reused, "SELECT form, segment FROM words WHERE word > 0 ORDER BY idx") == [("the", 0), ("sea", 1)]
    ((_, _, ids, types),) = tuples(reused, INPUTS)
    texts = ["<|endoftext|>the sea"] if family == "gpt2" else ["the", "sea"]
    expected = transformers.AutoTokenizer.from_pretrained(tiny(family))(*texts)
    assert (ids, types) == (expected["input_ids"], expected.get("token_type_ids", [0] * len(ids)))


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "t5"])
def test_a_fine_tuned_folder_gives_its_encoders_attention(reused, tiny, family):
    folder = tiny(family, transformers.AutoModelForSequenceClassification)
    reused.ingest(folder, limit=4, level="token", precision="float32")
    if family == "t5":  # whose encoder transformers itself does not find under a classifier
        transformers.AutoModel.from_pretrained(folder).save_pretrained(folder := shutil.copytree(folder, "plain"))
    assert_equals_transformers(reused, folder, family)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_pool_first(reused, tiny, family):
    reused.ingest(tiny(family), limit=20, pool="first", precision="float32")
    stored = stored_matrices(reused, family)
    for s in reference.sentences(tiny(family), DEMO, limit=20, first=True):
        np.testing.assert_allclose(np.nan_to_num(stored[s.seq]), s.a, atol=2e-5)


def test_without_bos_the_first_word_is_the_sink(reused, tiny):
    reused.ingest(tiny("gpt2"), limit=3, no_bos=True, precision="float32")
    assert value(reused, "SELECT count(special) FROM words") == 0
    query = "SELECT layer, head, seq, avg(weight) FROM attention WHERE dst = 0 GROUP BY ALL"
    expected = {row[:3]: row[3:] for row in tuples(reused, query)}
    assert_rows(reused, "SELECT layer, head, seq, sink FROM head_sequences", expected, 3)


def test_chosen_heads_have_their_rows_and_others_none(reused, tiny):
    reused.ingest(tiny("bert"), limit=8, run="whole", precision="float32")
    reused.ingest(tiny("bert"), limit=8, run="some", precision="float32", layers="1-2", heads="4,2-1,3-3")
    for relation in ("heads", "attention", "focus", "head_sequences", "pos_probe", "dependency_probe"):
        query = f"SELECT DISTINCT layer, head FROM {relation} WHERE run = 'some' ORDER BY ALL"
        assert tuples(reused, query) == [(1, 4), (2, 1), (2, 4)]
    cells = "SELECT * EXCLUDE (run) FROM attention WHERE run = '{}' AND (layer, head) IN ((1, 4), (2, 1), (2, 4))"
    assert_rows(reused, cells.format("some"), {row[:5]: row[5:] for row in tuples(reused, cells.format("whole"))}, 5)


def test_no_attention_changes_nothing_else(reused, tiny):
    reused.ingest(tiny("bert"), limit=20, run="whole")
    reused.ingest(tiny("bert"), limit=20, run="lean", no_attention=True)
    assert contents(reused, "lean") == contents(reused, "whole") | {"attention": [(0, None)]}
    assert value(reused, "SELECT stored FROM runs WHERE run = 'lean'") == "none"


def test_a_run_that_the_disk_cannot_hold_is_refused(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    with pytest.raises(AttnwhError, match=r"needs about .* MB, and 100.0 kB are free.*--no-attention"):
        warehouse.ingest(tiny("bert"))
    assert warehouse.ingest(tiny("bert"), limit=2).written


def test_random_init_follows_its_seed(reused, tiny):
    for run, seed in (("a", 1), ("b", 2), ("c", 1)):
        reused.ingest(tiny("bert"), limit=3, run=run, random_init=True, seed=seed)
    reused.ingest(tiny("bert"), limit=3)
    assert contents(reused, "a") == contents(reused, "c") != contents(reused, "b")
    assert value(reused, "SELECT count(DISTINCT model_hash) FROM runs") == 3


def test_dtype_is_ours_not_the_checkpoints(reused, tiny):
    folder = shutil.copytree(tiny("bert"), "half")
    transformers.AutoModel.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    reused.ingest(folder, limit=4, level="token", precision="float32")
    assert_equals_transformers(reused, folder, "half")
    reused.ingest(folder, limit=4, level="token", precision="float32", dtype="bfloat16", run="low")
    assert 1e-4 < np.abs(stored_matrix(reused, "low", 0) - stored_matrix(reused, "half", 0)).mean() < 0.01


def test_a_checkpoints_own_code_runs_only_when_trusted(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = shutil.copytree(tiny("bert"), tmp_path / "custom")
    (folder / "own.py").write_text(
        f"from transformers import BertConfig, BertModel\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class OwnConfig(BertConfig):\n    model_type = 'own'\nclass Own(BertModel):\n    config_class = OwnConfig\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    assert "--trust-remote-code" in cli("ingest", "--model", folder, "--limit", 2).err
    assert not (tmp_path / "ran").exists()
    assert cli("ingest", "--model", folder, "--limit", 2, "--trust-remote-code").code == 0
    assert (tmp_path / "ran").exists()


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("make", [lambda: torch.nn.Linear(200, 300), lambda: transformers.Conv1D(300, 200)])
def test_the_faster_products_give_the_same_values_and_gradients(make):
    layer, x = make(), torch.randn(3, 50, 200, requires_grad=True)
    with onednn.OneDnn():
        fast = layer(x)
    assert "_Linear" in str([fast.grad_fn, *fast.grad_fn.next_functions])
    results = [(y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])) for y in (fast, layer(x))]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)
