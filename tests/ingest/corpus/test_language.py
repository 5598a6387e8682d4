"""The language that Stanza is asked for, when nobody has named one."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import value

from attnwh import AttnwhError
from attnwh.ingest.corpus.annotators import stanza
from attnwh.ingest.corpus.annotators.language import identify_language
from attnwh.support.languages import matching

ENGLISH = ["The tide comes in twice a day.", "It leaves shells on the sand, and the gulls follow it."]
FRENCH = ["La marée monte deux fois par jour.", "Elle laisse des coquillages sur le sable, et les mouettes la suivent."]
NLLB = ["deu_Latn", "eng_Latn", "zho_Hans", "zho_Hant", "arb_Arab", "arb_Latn"]


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (ENGLISH, "en"),
        (FRENCH, "fr"),
        (["潮水每天涨两次。", "它把贝壳留在沙滩上。"], "zh"),
        (ENGLISH + FRENCH, None),
        (["12 + 7 = 19", "3 + 4 = 7"], None),
        (["so"], None),
    ],
)
def test_a_language_is_named_only_when_it_is_sure(texts, language):
    assert identify_language(texts) == language


@pytest.mark.parametrize(
    ("given", "codes", "found"),
    [
        ("de", NLLB, "deu_Latn"),
        ("deu_Latn", ["de", "en"], "de"),
        ("zh", NLLB, "zho_Hans"),
        ("zh-TW", NLLB, "zho_Hant"),
        ("ar", NLLB, "arb_Arab"),
        ("fr", NLLB, None),
    ],
)
def test_any_spelling_of_a_language_finds_its_code(given, codes, found):
    assert matching(given, codes) == [found] * bool(found)


def test_the_detected_language_is_annotated_and_kept_for_what_is_appended(
    warehouse, tiny, stanza_dir, monkeypatch, capfd
):
    shutil.copytree(stanza_dir, "two")
    shutil.copytree(stanza_dir / "en", "two/fr")
    listed = json.loads((stanza_dir / "resources.json").read_text())
    Path("two/resources.json").write_text(json.dumps(listed | {"fr": listed["en"]}))
    asked, annotate = [], stanza.Stanza.__call__
    monkeypatch.setattr(
        stanza.Stanza, "__call__", lambda self, texts: asked.append(self.models.lang) or annotate(self, texts)
    )
    options = {"stanza_dir": "two", "no_attention": True}
    warehouse.ingest(tiny("bert"), corpus=FRENCH, **options)
    assert "language was detected as fr" in capfd.readouterr().err
    assert not warehouse.ingest(tiny("bert"), corpus=FRENCH, lang="fr", **options).written
    with pytest.raises(AttnwhError, match="exists with --lang fr"):
        warehouse.ingest(tiny("bert"), corpus=FRENCH, lang="en", **options)
    asked.clear()
    capfd.readouterr()
    warehouse.ingest(like="bert", corpus=["12"], run="like", **options)
    warehouse.ingest(run="bert", corpus=["12"], append=True, **options)
    warehouse.ingest(tiny("bert"), corpus=FRENCH, lang="en", run="typed", **options)
    assert "was detected" not in capfd.readouterr().err
    warehouse.ingest(tiny("bert"), corpus=["12"], run="unsure", **options)
    assert "could not be detected, so it is annotated as en" in capfd.readouterr().err
    assert asked == ["fr", "fr", "en", "en"]
    assert value(warehouse, "SELECT ingests->>'$[0].detected.lang' FROM runs WHERE run = 'bert'") == "fr"
