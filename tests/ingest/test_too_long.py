"""A corpus of which nothing fits is refused before its words are made, and no other corpus is."""

import pytest
import transformers
from corpora import jsonl

from attnwh import AttnwhError
from attnwh.ingest.corpus.annotators import unicode

LONG = " ".join(["the"] * 200)


@pytest.fixture
def no_words(monkeypatch):
    monkeypatch.setattr(unicode, "words", lambda *text: pytest.fail("a text was split into words"))


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("name", ["needles", "repeats", "ioi"])
def test_a_length_that_cannot_fit_is_refused(warehouse, tiny, tmp_path, no_words, name, dry_run):
    with pytest.raises(AttnwhError, match=r"Every input is too long.* Lower --length from 100,000, or choose"):
        warehouse.ingest(tiny("gpt2"), corpus=f"builtin:{name}", length=100_000, limit=2, dry_run=dry_run)
    assert list(tmp_path.iterdir()) == []


def test_truncating_is_no_help_to_a_text_with_an_answer(warehouse, tiny, no_words):
    options = {"length": 5000, "limit": 2, "too_long": "truncate", "answer_column": "answer"}
    with pytest.raises(AttnwhError, match="Every input is too long"):
        warehouse.ingest(tiny("gpt2"), corpus="builtin:ioi", **options)


@pytest.mark.parametrize("shortening", [{"too_long": "truncate"}, {"window": 8}, {"unit": "sentence"}], ids=str)
def test_a_length_that_is_cut_down_is_let_through(warehouse, tiny, shortening):
    assert warehouse.ingest(tiny("gpt2"), corpus="builtin:needles", length=2000, limit=3, **shortening).sequences


@pytest.mark.parametrize("dry_run", [False, True])
def test_long_documents_are_refused_before_they_are_annotated(warehouse, tiny, no_words, dry_run):
    corpus = jsonl("long.jsonl", {"text": LONG}, {"text": f"{LONG} the"})
    count = len(transformers.AutoTokenizer.from_pretrained(tiny("bert")).tokenize(LONG))
    with pytest.raises(AttnwhError, match=rf"limit is 50 tokens.* has {count}\. .*--window.* raise --max-tokens"):
        warehouse.ingest(tiny("bert"), corpus=corpus, max_tokens=50, annotator="none", dry_run=dry_run)


def test_one_text_that_just_fits_is_enough(warehouse, tiny):
    corpus = jsonl("two.jsonl", {"text": LONG}, {"text": (" " * 20).join(["the"] * 48)})  # and [CLS] and [SEP]
    done = warehouse.ingest(tiny("bert"), corpus=corpus, max_tokens=50, annotator="none")
    assert (done.sequences, done.skipped) == (1, 1)


def test_a_dry_run_says_if_it_cannot_tell_the_models_shape(warehouse, tiny, tmp_path):
    transformers.MambaConfig().save_pretrained(tmp_path / "mamba")
    transformers.AutoTokenizer.from_pretrained(tiny("gpt2")).save_pretrained(tmp_path / "mamba")
    with pytest.raises(AttnwhError, match="gives no num_attention_heads"):
        warehouse.ingest(tmp_path / "mamba", limit=2, dry_run=True)
