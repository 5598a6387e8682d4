import hashlib
import json
import shutil
import sqlite3
import zlib

import pytest
import stanza
from helpers import tuples, value

from attnwh import AttnwhError
from attnwh.ingest.corpus.annotators import stanza_models, unicode

TEXTS = ["I don't like the old house. We saw a dog in the park.", "They  can't see   it!"]
WORDS = """SELECT form, sentence, lemma, upos, xpos, feats, deprel, parent_word
    FROM words WHERE run = ? AND seq = ? AND word > 0 ORDER BY word"""
SLICES = "SELECT form, text[char_start + 1 : char_end] FROM words JOIN sequences USING (run, seq) WHERE word > 0"


def test_stanzas_own_annotations_are_stored_and_cached(warehouse, tiny, stanza_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNWH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "c.txt").write_text("\n".join(TEXTS))
    warehouse.ingest(tiny("bert"), corpus="c.txt", stanza_dir=stanza_dir)
    pipeline = stanza.Pipeline("en", dir=str(stanza_dir), processors=stanza_models.PROCESSORS, download_method=None)
    for seq, text in enumerate(TEXTS):
        expected = []
        for number, sentence in enumerate(pipeline(text).sentences):
            before = len(expected)
            expected += [
                (w.text, number, w.lemma, w.upos, w.xpos, w.feats, w.deprel, w.head and w.head + before)
                for w in sentence.words
            ]
        assert tuples(warehouse, WORDS, ["bert", seq]) == expected
    assert ("n't", "n't") in (slices := tuples(warehouse, SLICES))
    assert all(form == written for form, written in slices)

    with sqlite3.connect(tmp_path / "cache" / "annotations" / "cache.db") as cache:
        stored = [json.loads(zlib.decompress(words)) for (words,) in cache.execute("SELECT value FROM Cache")]
    assert [words[0][0] for words in stored] == ["I", "They"]  # as JSON, and never as a pickle
    monkeypatch.setattr(stanza, "Pipeline", lambda *arguments, **settings: pytest.fail("annotated again"))
    warehouse.ingest(tiny("gpt2"), corpus="c.txt", stanza_dir=stanza_dir)
    assert tuples(warehouse, WORDS, ["gpt2", 0]) == tuples(warehouse, WORDS, ["bert", 0])
    retrained = shutil.copytree(stanza_dir, tmp_path / "other", copy_function=shutil.copy)
    with pytest.raises(pytest.fail.Exception):
        warehouse.ingest(tiny("gpt2"), corpus="c.txt", stanza_dir=retrained, run="other")


def test_stanza_with_kept_words_long_tokens_and_pairs(warehouse, tiny, stanza_dir, tmp_path):
    lines = ["Hi#user#, we love New York.", "See " + "x" * 1500 + " now \u200b \x07 .", "\x07", "\u200b"]
    (tmp_path / "c.txt").write_text("\n".join(lines), encoding="utf-8")
    options = {"stanza_dir": stanza_dir, "keep": ["#user#", "New York"], "pair": True}
    warehouse.ingest(tiny("bert"), corpus="c.txt", **options)
    slices = tuples(warehouse, SLICES)
    assert all(form == written for form, written in slices)
    assert {"Hi", "#user#", "New York"} <= {form for form, _ in slices}
    assert "".join(form for form, _ in slices).count("x") == 1500
    crossing = """SELECT count(*), count(*) FILTER (a.sentence != b.sentence OR a.segment != b.segment)
        FROM words AS a JOIN words AS b ON a.seq = b.seq AND a.parent_word = b.word"""
    ((arcs, crossed),) = tuples(warehouse, crossing)
    assert (arcs > 5, crossed) == (True, 0)


def test_a_failed_download_names_the_ways_out(cli, tiny, tmp_path, monkeypatch):
    def unreachable(*arguments, **settings):
        raise ConnectionError("no route")

    monkeypatch.setattr(stanza.pipeline.core, "download_resources_json", unreachable)
    monkeypatch.setattr(stanza_models, "DEFAULT_MODEL_DIR", str(tmp_path / "none"))
    (tmp_path / "c.txt").write_text("a b")
    result = cli("ingest", "--model", tiny("bert"), "--corpus", "c.txt")
    assert result.code == 1
    assert all(text in result.err for text in ("could not be downloaded", "--stanza-dir", "--annotator none"))


def test_an_interrupted_download_is_resumed_and_a_damaged_file_repaired(
    warehouse, tiny, stanza_dir, tmp_path, monkeypatch
):
    listed = json.loads((stanza_dir / "resources.json").read_text()) | {"url": "mock:{lang}/{filename}"}
    for path in stanza_dir.glob("en/*/*.pt"):
        listed["en"][path.parent.name][path.stem]["md5"] = hashlib.md5(path.read_bytes()).hexdigest()
    listed["xx"] = {"tokenize": {"small": {}}, "packages": {"default": {"tokenize": "small"}}}
    fetched, allowed = [], 3

    def download(url, path, *_):
        if len(fetched) == allowed:
            raise ConnectionError("cut off")
        fetched.append(name := "/".join(url.split("/")[-2:]))
        with open(path, "wb") as file:  # noqa: PTH123
            file.write(json.dumps(listed).encode() if url.endswith("json") else (stanza_dir / "en" / name).read_bytes())

    monkeypatch.setattr(stanza.resources.common, "download_file", download)
    options = {"corpus": TEXTS, "stanza_dir": tmp_path / "models"}
    with pytest.raises(AttnwhError, match=r"could not be downloaded \(cut off\). Repeat the command"):
        warehouse.ingest(tiny("bert"), **options)
    (tmp_path / "models" / "en" / fetched[1]).write_bytes(b"half")
    allowed = 99
    warehouse.ingest(tiny("bert"), **options)
    assert (fetched.count(fetched[1]), fetched.count(fetched[2]), len(fetched)) == (2, 1, 7)
    assert value(warehouse, "SELECT count(*) FROM words WHERE word > 0 AND deprel IS NULL") == 0
    for lang in ("xx", "klingon"):
        with pytest.raises(AttnwhError, match=f"no pipeline for --lang {lang}"):
            warehouse.ingest(tiny("bert"), lang=lang, **options)
    assert len(fetched) == 7


def test_generating_loads_stanza_once(warehouse, tiny, stanza_dir, monkeypatch):
    loads, load = [], stanza.Pipeline
    monkeypatch.setattr(stanza, "Pipeline", lambda *given, **named: loads.append(1) or load(*given, **named))
    monkeypatch.setattr("attnwh.ingest.sizes.SHARD_RECORDS", 1)
    warehouse.ingest(tiny("gpt2"), corpus=TEXTS, stanza_dir=stanza_dir, generate=4)
    assert value(warehouse, "SELECT count(DISTINCT seq) FROM words WHERE generated AND upos IS NOT NULL") == 2
    assert loads == [1]


def test_without_annotations_the_probes_are_empty_and_ls_says_why(cli, warehouse, tiny, tmp_path):
    (tmp_path / "c.txt").write_text("\n".join(TEXTS))
    warehouse.ingest(tiny("bert"), corpus="c.txt", annotator="none")
    counts = [
        value(warehouse, f"SELECT count(*) FROM {v}") for v in ("head_stats", "pos_probe", "best_dependency_heads")
    ]
    assert counts == [12, 0, 0]
    assert "--annotator none" in cli("ls").out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $3.50, 'ok'?", "Don't|pay|$|3.50|,|'|ok|'|?"),
        ("e\u0301te\u0301 👩‍👩‍👧🇫🇷 中文", "e\u0301te\u0301|👩‍👩‍👧|🇫🇷|中|文"),
        ("l'été a\u00a0b", "l'été|a|b"),
    ],
)
def test_words_by_unicode_rules(text, expected):
    assert "|".join(word.form for word in unicode.words(text, [])) == expected
