"""What an ingest stores, and when it declines to."""

import shutil
from functools import cache

import numpy as np
import pytest
import reference
import tiny as checkpoints
import transformers
from helpers import conllu, data, files_of, stored_matrices, stored_matrix, tuples, value
from safetensors.torch import load_file, save_file

from attnwh import AttnwhError
from attnwh.ingest import sizes
from attnwh.ingest.corpus.reading import DEMO
from attnwh.ingest.corpus.records import Record

reference_sentences = cache(reference.sentences)  # which does not depend on the size of a batch


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "gpt2", "llama"])
@pytest.mark.parametrize(("feed", "batch_tokens"), [("text", 1), ("text", 4000), ("words", 150)])
def test_weights_match_transformers_whatever_the_batch(warehouse, tiny, monkeypatch, family, feed, batch_tokens):
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 13)
    warehouse.ingest(tiny(family), limit=30, feed=feed, batch_tokens=batch_tokens, precision="float32")
    stored = stored_matrices(warehouse, family)
    for s in reference_sentences(tiny(family), DEMO, feed, 30):
        found = stored[s.seq]
        assert (np.isnan(found) == (s.uniform == 0)).all()  # exactly the masked cells are not stored
        np.testing.assert_allclose(np.nan_to_num(found), s.a, atol=2e-5)


@pytest.mark.real
def test_real_bert_on_a_real_treebank(warehouse):
    corpus = data("ud-english-ewt/en_ewt-ud-dev.conllu")
    warehouse.ingest("bert", corpus=corpus, limit=8)
    for s in reference.sentences("google-bert/bert-base-cased", corpus, limit=8):
        np.testing.assert_allclose(stored_matrix(warehouse, "bert", s.seq), s.a, atol=2e-5, rtol=1 / 2000)
    assert len(value(warehouse, "SELECT revision FROM runs")) == 40


def test_the_run_and_its_heads_are_recorded(shared):
    query = """SELECT kind, level, stored, causal, layers, heads, kv_heads, sequences, format, settings->>'feed'
        FROM runs WHERE run = 'bert'"""
    assert tuples(shared, query) == [("raw", "word", "all", False, 3, 4, 4, 60, 7, "text")]
    names = [name for (name,) in tuples(shared, "SELECT name FROM heads WHERE run = 'bert' ORDER BY layer, head")]
    assert names == [f"{layer}-{head}" for layer in (1, 2, 3) for head in (1, 2, 3, 4)]


def test_a_sequence_that_is_too_long_is_skipped_and_keeps_its_number(cli, warehouse, tiny, tmp_path):
    fits, long = " ".join("a" * 126), "# sent_id = long\n" + " ".join("a" * 127)
    (tmp_path / "c.conllu").write_text(conllu("a b", long, fits))
    result = cli("ingest", "--model", tiny("bert"), "--corpus", "c.conllu")
    assert "2 sequences" in result.out
    assert "1 skipped" in result.out
    assert tuples(warehouse, "SELECT seq, length FROM sequences ORDER BY seq") == [(0, 4), (2, 128)]
    ((seq, source_id, reason),) = tuples(warehouse, "SELECT seq, source_id, reason FROM skipped")
    assert (seq, source_id) == (1, "long")
    assert "129 tokens" in reason


def test_repeating_does_nothing_and_a_change_needs_replace(warehouse, tiny, tmp_path):
    model = shutil.copytree(tiny("bert"), tmp_path / "mine")
    (tmp_path / "c.conllu").write_text(conllu("a b"))
    warehouse.ingest(model, limit=5)
    before = files_of(tmp_path / "warehouse.duckdb.data")
    assert not warehouse.ingest(model, limit=5, batch_tokens=64).written
    with pytest.raises(AttnwhError, match=r"--feed text.*--replace"):
        warehouse.ingest(model, limit=5, feed="words")
    with pytest.raises(AttnwhError, match=r"another corpus.*--replace"):
        warehouse.ingest(model, limit=5, corpus="c.conllu")
    with pytest.raises(AttnwhError, match="differ in more than case"):
        warehouse.ingest(model, limit=5, run="MINE", replace=True)
    checkpoints.save("bert", model, seed=1)
    with pytest.raises(AttnwhError, match=r"other weights.*--replace"):
        warehouse.ingest(model, limit=5)
    assert files_of(tmp_path / "warehouse.duckdb.data") == before
    warehouse.ingest(model, limit=7, replace=True)
    assert value(warehouse, "SELECT count(DISTINCT seq) FROM attention") == 7
    names = {path.name for path in before if "run=mine" in path.parts and path.suffix == ".parquet"}
    assert names.isdisjoint(path.name for path in files_of(tmp_path))


def rewrite_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def without_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: rewrite_weights(f, lambda w: {f"module.{k}": v for k, v in w.items()}), "did not load"),
        (
            lambda f: rewrite_weights(f, lambda w: {k: v for k, v in w.items() if "1.attention" not in k}),
            "did not load",
        ),
        (lambda f: rewrite_weights(f, lambda w: {k: v[:8].clone() for k, v in w.items()}), "did not load"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "may hold tensors only"),
        (lambda f: (f / "model.safetensors").write_bytes(b"junk"), "cannot be loaded"),
        (lambda f: (f / "config.json").unlink(), "config.json"),
        (without_tokenizer, "tokenizer"),
    ],
)
def test_a_checkpoint_that_is_not_whole_is_refused(cli, tiny, tmp_path, damage, message):
    damage(shutil.copytree(tiny("bert"), tmp_path / "broken"))
    result = cli("ingest", "--model", "broken")
    assert result.code == 1
    assert message in result.err
    assert not list(tmp_path.glob("warehouse*"))


def test_a_weight_that_is_not_finite_is_never_stored(warehouse, tiny, tmp_path):
    def poison(weights):
        weights["encoder.layer.2.attention.self.key.bias"][9] = float("nan")
        return weights

    rewrite_weights(shutil.copytree(tiny("bert"), tmp_path / "nan"), poison)
    with pytest.raises(AttnwhError, match="layer 3 gave a weight that is not finite"):
        warehouse.ingest("nan", limit=3)
    assert value(warehouse, "SELECT count(*) FROM attention") == 0


def test_the_records_are_read_back_once(warehouse, tiny, monkeypatch):
    load, loaded = Record.load, []
    monkeypatch.setattr(Record, "load", lambda line, **rest: loaded.append(line) or load(line, **rest))
    classifier = tiny("bert", transformers.AutoModelForSequenceClassification)
    warehouse.ingest(classifier, corpus=DEMO, limit=20, label_map="expository=0,conversational=1")
    assert len(loaded) == len(set(loaded)) == value(warehouse, "SELECT count(correct) FROM predictions") == 20
