import hashlib
import json
import shutil
import sqlite3
import zlib

import pytest
import stanza
from corpora import read

from attnwh import AttnwhError
from attnwh.ingest.corpus.annotators import stanza_models, unicode

TEXTS = ["I don't like the old house. We saw a dog in the park.", "They  can't see   it!"]


def annotated(*arguments, **options):
    return read(*arguments, annotator="stanza", **options)


def forms_and_slices(records):
    return [(word.form, record.text[word.start : word.end]) for record in records for word in record.words or []]


def test_stanzas_own_annotations_are_given_and_cached(stanza_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNWH_CACHE", str(tmp_path / "cache"))
    records = annotated(TEXTS, stanza_dir=stanza_dir)
    pipeline = stanza.Pipeline("en", dir=str(stanza_dir), processors=stanza_models.PROCESSORS, download_method=None)
    for record, text in zip(records, TEXTS, strict=True):
        expected = []
        for number, sentence in enumerate(pipeline(text).sentences):
            before = len(expected)
            expected += [
                (w.text, number, w.lemma, w.upos, w.xpos, w.feats, w.deprel, w.head and w.head + before)
                for w in sentence.words
            ]
        found = [(w.form, w.sentence, w.lemma, w.upos, w.xpos, w.feats, w.deprel, w.parent) for w in record.words]
        assert found == expected
    assert ("n't", "n't") in forms_and_slices(records)
    assert all(form == written for form, written in forms_and_slices(records))

    with sqlite3.connect(tmp_path / "cache" / "annotations" / "cache.db") as cache:
        stored = [json.loads(zlib.decompress(words)) for (words,) in cache.execute("SELECT value FROM Cache")]
    assert [words[0][0] for words in stored] == ["I", "They"]  # as JSON, and never as a pickle
    monkeypatch.setattr(stanza, "Pipeline", lambda *arguments, **settings: pytest.fail("annotated again"))
    assert annotated(TEXTS, stanza_dir=stanza_dir) == records
    retrained = shutil.copytree(stanza_dir, tmp_path / "other", copy_function=shutil.copy)
    with pytest.raises(pytest.fail.Exception):
        annotated(TEXTS, stanza_dir=retrained)


def test_stanza_with_kept_words_long_tokens_and_pairs(stanza_dir):
    lines = ["Hi#user#, we love New York.", "See " + "x" * 1500 + " now \u200b \x07 .", "\x07", "\u200b"]
    records = annotated("c.txt", "\n".join(lines), stanza_dir=stanza_dir, keep=["#user#", "New York"], pair=True)
    slices = forms_and_slices(records)
    assert all(form == written for form, written in slices)
    assert {"Hi", "#user#", "New York"} <= {form for form, _ in slices}
    assert "".join(form for form, _ in slices).count("x") == 1500
    arcs = [(r, word, r.words[word.parent - 1]) for r in records if not r.skip for word in r.words if word.parent]
    assert len(arcs) > 5
    for record, word, parent in arcs:
        second_segment = record.segments[1][0]
        assert (word.sentence, word.start < second_segment) == (parent.sentence, parent.start < second_segment)


def test_a_failed_download_names_the_ways_out(tmp_path, monkeypatch):
    def unreachable(*arguments, **settings):
        raise ConnectionError("no route")

    monkeypatch.setattr(stanza.pipeline.core, "download_resources_json", unreachable)
    monkeypatch.setattr(stanza_models, "DEFAULT_MODEL_DIR", str(tmp_path / "none"))
    with pytest.raises(AttnwhError, match=r"could not be downloaded.*--stanza-dir.*--annotator none"):
        annotated(["a b"])


def test_an_interrupted_download_is_resumed_and_a_damaged_file_repaired(stanza_dir, tmp_path, monkeypatch):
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
    models = tmp_path / "models"
    with pytest.raises(AttnwhError, match=r"could not be downloaded \(cut off\). Repeat the command"):
        annotated(TEXTS, stanza_dir=models)
    (models / "en" / fetched[1]).write_bytes(b"half")
    allowed = 99
    records = annotated(TEXTS, stanza_dir=models)
    assert (fetched.count(fetched[1]), fetched.count(fetched[2]), len(fetched)) == (2, 1, 7)
    assert all(word.deprel for record in records for word in record.words)
    for lang in ("xx", "klingon"):
        with pytest.raises(AttnwhError, match=f"no pipeline for --lang {lang}"):
            annotated(TEXTS, stanza_dir=models, lang=lang)
    assert len(fetched) == 7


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
