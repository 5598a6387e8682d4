"""Tokens to words on awkward text, with the real WordPiece, byte-level BPE and SentencePiece tokenizers."""

import json
import unicodedata
from functools import cache
from itertools import count

import numpy as np
import pytest
import reference
import transformers
from helpers import data, stored_matrix, tuples, value
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.real
XLM_R = "FacebookAI/xlm-roberta-base"
TOKENIZERS = {
    "wordpiece": ("bert", "google-bert/bert-base-uncased"),
    "bpe": ("gpt2", "openai-community/gpt2"),
    "trimmed-bpe": ("roberta", "FacebookAI/roberta-base"),
    "sentencepiece": ("xlm-roberta", XLM_R),
    "t5": ("t5", "google-t5/t5-small"),
}
AWKWARD = [
    unicodedata.normalize("NFD", "the café résumé is naïve Việt 한국어 too"),
    "İİİİİİ ISTANBUL ẞß ǅ ﬃﬃ ㍿ ½ end here",
    "👩‍👩‍👧‍👦 🇫🇷 👍🏽 ☃️ 𓀀𓀁 ok then",
    "我们 喜欢 한국어 문장 שלום עולם مرحبا بالعالم end",
    "zero\u200bwidth soft\u00adhyphen \u200b \u00ad bell\x07 \x07 nul\x00x \ufffd after it",
    "\x07\x08\x01 a b c starts with controls",
    "\x01\x01word b c d",
    "  runs   of\tspaces\t\tand\u00a0no-break\u00a0\u00a0spaces \n\n here  ",
    "see https://example.org/" + "a1b2/" * 56 + " now",
    "a [SEP] b [CLS] <|endoftext|> c </s> <s> <mask> <pad> <unk> [UNK] <extra_id_0> d",
    "word",
]


tokenizer_of = cache(transformers.AutoTokenizer.from_pretrained)


@pytest.fixture(scope="session", params=TOKENIZERS)
def model(request, tiny, tmp_path_factory):
    """Small random weights under a real tokenizer."""
    family, name = TOKENIZERS[request.param]
    tokenizer, folder = tokenizer_of(name), tmp_path_factory.mktemp("m") / "r"
    config = transformers.AutoConfig.from_pretrained(tiny(family))
    config.vocab_size, config.max_position_embeddings = len(tokenizer), 514
    auto = transformers.AutoModelForCausalLM if family == "gpt2" else transformers.AutoModel
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def ingest(warehouse, model, texts, **options):
    with open("c.jsonl", "w") as file:  # noqa: PTH123
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    warehouse.ingest(model, corpus="c.jsonl", annotator="none", precision="float32", **options)


def assert_invariants(warehouse, texts, run="r"):
    where = f"WHERE run = '{run}'"
    sums = f"SELECT sum(weight) AS total FROM attention {where} GROUP BY layer, head, seq, src"
    assert value(warehouse, f"SELECT max(abs(total - 1)) FROM ({sums})") < 1e-5
    stored = {seq: (text, n) for seq, text, n in tuples(warehouse, f"SELECT seq, text, length FROM sequences {where}")}
    skipped = [seq for (seq,) in tuples(warehouse, f"SELECT seq FROM skipped {where}")]
    assert sorted([*stored, *skipped]) == list(range(len(texts)))
    words = warehouse.sql(f"FROM words {where} ORDER BY seq, word").rows()
    for seq, (text, n) in stored.items():
        assert text == texts[seq]
        real = [word for word in words if word["seq"] == seq and word["word"]]
        assert all(text[word["char_start"] : word["char_end"]] == word["form"] for word in real)
        assert "".join(word["form"] for word in real) == "".join(text.split())
        assert all((word["tokens"] == 0) == (word["idx"] is None) for word in real)
        assert sorted(w["idx"] for w in words if w["seq"] == seq and w["idx"] is not None) == list(range(n))
        assert (order := [word["idx"] for word in real if word["tokens"]]) == sorted(order)


def tokens_by_word(warehouse, seq):
    query = """
        SELECT form, list(token_ids[token + 1] ORDER BY token) FILTER (token IS NOT NULL)
        FROM words JOIN sequences USING (run, seq)
        LEFT JOIN (SELECT seq, unnest(token) AS token, unnest(position) AS idx FROM alignments) USING (seq, idx)
        WHERE seq = ? AND word > 0 GROUP BY word, form ORDER BY word"""
    return [(form, ids or []) for form, ids in tuples(warehouse, query, [seq])]


@pytest.mark.parametrize("feed", ["text", "words"])
def test_each_word_gets_the_tokens_that_it_has_alone(warehouse, model, feed):
    """Between spaces, a word's tokens do not depend on its neighbours, so this needs no offsets."""
    texts = [*AWKWARD, "", " \t"]
    ingest(warehouse, model, texts, keep=r"\S+", feed=feed)
    assert_invariants(warehouse, texts)
    assert tuples(warehouse, "SELECT seq, left(reason, 10) FROM skipped") == [(11, "empty text"), (12, "empty text")]
    tokenizer = tokenizer_of(model)

    def spelling(ids):
        return "".join(tokenizer.decode(ids).split())

    for seq in (seq for seq, text in enumerate(AWKWARD) if "[SEP]" not in text):
        for form, ids in tokens_by_word(warehouse, seq):
            assert spelling(ids) == spelling(tokenizer.encode(" " + form, add_special_tokens=False)), (seq, form)


def test_a_special_token_in_the_text_stays_text(warehouse, model):
    ingest(warehouse, model, [AWKWARD[9]], keep=r"\S+")
    tokenizer = tokenizer_of(model)
    markers = set(tokenizer.all_special_ids) - ({tokenizer.unk_token_id} - {tokenizer.eos_token_id})
    for form, ids in tokens_by_word(warehouse, 0):
        assert markers.isdisjoint(ids)
        assert len(ids) > 1 or len(form) == 1
    assert value(warehouse, "SELECT count(special) FROM words") == max(1, tokenizer.num_special_tokens_to_add())


def test_contractions_share_their_tokens_and_words_may_hold_spaces(warehouse, model, tmp_path):
    rows = [("1", "Hà Nội"), ("2-3", "du"), ("2", "de"), ("3", "le"), ("4", "10 000")]
    (tmp_path / "c.conllu").write_text("".join(f"{n}\t{form}" + "\t_" * 8 + "\n" for n, form in rows), encoding="utf-8")
    warehouse.ingest(model, corpus="c.conllu", precision="float32")
    network, tokenizer = reference.load(model)
    opening = value(warehouse, "SELECT idx FROM words WHERE word = 1")
    shares = [{0: 1}] * opening
    for text, share in (("Hà Nội", {0: 1}), (" du", {1: 0.5, 2: 0.5}), (" 10 000", {3: 1})):
        shares += [{opening + i: part for i, part in share.items()}] * len(tokenizer.tokenize(text))
    ((ids, n, causal),) = tuples(warehouse, "SELECT token_ids, length, causal FROM sequences, runs")
    shares += [{n - 1: 1}] * (len(ids) - len(shares))
    expected = reference.pool(reference.token_attention(network, ids), shares, n, causal)
    np.testing.assert_allclose(np.nan_to_num(stored_matrix(warehouse, "r", 0)), expected, atol=2e-5)


NASTY = st.sampled_from([*" \t\n\u00a0\u200b\u200d\u00ad\u0301\ufe0f\x00\x1f\x85İß'.中한א👩", "[SEP]", "</s>", "the"])
TEXT = st.lists(NASTY | st.characters(exclude_categories=["Cs"]), max_size=25).map("".join)
RUNS = count()


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(texts=st.lists(TEXT, min_size=60, max_size=60), feed=st.sampled_from(["text", "words"]))
def test_invariants_hold_on_arbitrary_unicode(warehouse, model, texts, feed):
    ingest(warehouse, model, ["a", *texts], run=(run := f"r{next(RUNS)}"), feed=feed, layers="1")
    assert_invariants(warehouse, ["a", *texts], run)


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-multilingual-cased", pytest.param(XLM_R, marks=pytest.mark.thorough)]
)
def test_french_and_chinese_keep_every_sentence_and_parent(warehouse, tiny, name):
    tokenizer = tokenizer_of(name)
    config = transformers.AutoConfig.from_pretrained(
        tiny("bert"), vocab_size=len(tokenizer), max_position_embeddings=512
    )
    transformers.AutoModel.from_config(config).save_pretrained("m")
    tokenizer.save_pretrained("m")
    treebanks = [data("ud-french-gsd/fr_gsd-ud-test.conllu"), data("ud-chinese-pud/zh_pud-ud-test.conllu")]
    assert warehouse.ingest("m", corpus=treebanks, heads="1-1", no_attention=True).skipped == 0
    query = """SELECT child.form, coalesce(head.word, 0) FROM words AS child
        LEFT JOIN words AS head ON head.seq = child.seq AND head.idx = child.parent
        WHERE child.word > 0 AND child.tokens > 0 ORDER BY child.seq, child.idx"""
    expected = [(row[1], int(row[6])) for path in treebanks for _, rows in reference.treebank(path) for row in rows]
    assert tuples(warehouse, query) == expected


@pytest.mark.parametrize("family", ["roberta", "llama"])  # RoBERTa's tokenizer leaves spaces out of its offsets
@pytest.mark.parametrize("text", ["so  1917", "so (1917"])
@pytest.mark.parametrize("feed", ["text", "words"])
def test_a_span_inside_a_word_does_not_cover_the_token_of_its_space(reused, tiny, family, text, feed):
    corpus = [{"text": text, "spans": [{"name": "year", "start": 6, "end": 8}]}]
    reused.ingest(tiny(family), corpus=corpus, level="token", feed=feed, annotator="none")
    assert tuples(reused, "SELECT form FROM span_words ORDER BY idx") == [("1",), ("7",)]
