"""What an ingest does with a corpus's words, annotations and languages. corpus/ tests reading them, with no model."""

import json
from pathlib import Path

import pytest
import stanza
from corpora import FRENCH, record_stanza_calls, with_second_language
from helpers import conllu, tuples, value

from attnwh import AttnwhError
from attnwh.ingest.corpus import prepare

TEXTS = ["I don't like the old house. We saw a dog in the park.", "They  can't see   it!"]


def test_a_treebanks_sentences_documents_and_words_are_stored(warehouse, tiny):
    marks = ["", "", "# newdoc id = a\n", "", "# newdoc\n", "# newdoc id = a\n", "# newdoc\n"]
    Path("c.conllu").write_text(conllu(*(f"{mark}a" for mark in marks)) + FRENCH, encoding="utf-8")
    warehouse.ingest(tiny("bert"), corpus="c.conllu")
    groups = tuples(warehouse, "SELECT list(seq ORDER BY seq) FROM sequences GROUP BY doc ORDER BY min(seq)")
    assert groups == [([0],), ([1],), ([2, 3, 5],), ([4],), ([6],), ([7, 8],)]
    first, second = tuples(warehouse, "SELECT source_id, doc, text, label, meta FROM sequences ORDER BY seq")[7:]
    assert first[:4] == ("s1", "d1", "L'été  du café", "yes")
    assert json.loads(first[4]) == {"meta::genre": "news", "comment": "a free remark"}
    assert second == (None, "d1", "don't!", None, '{"meta::genre": "news"}')
    query = """SELECT idx, word, form, special, char_start, char_end, parent, parent_word
        FROM words WHERE seq >= 7 ORDER BY seq, idx"""
    assert tuples(warehouse, query)[:11] == [
        (0, None, "[CLS]", "cls", None, None, None, None),
        (1, 1, "L'", None, 0, 2, 2, 2),
        (2, 2, "été", None, 2, 5, None, 0),
        (3, 3, "de", None, 7, 9, 5, 5),
        (4, 4, "le", None, 7, 9, 5, 5),
        (5, 5, "café", None, 10, 14, 2, 2),
        (6, None, "[SEP]", "sep", None, None, None, None),
        (0, None, "[CLS]", "cls", None, None, None, None),
        (1, 1, "do", None, 0, 2, None, 0),
        (2, 2, "n't", None, 2, 5, 1, 1),
        (3, 3, "!", None, 5, 6, 1, 1),
    ]
    assert tuples(warehouse, "SELECT lemma, upos, xpos, feats, deprel FROM words WHERE form = 'été'") == [
        ("été", "NOUN", "N", "Number=Sing", "root")
    ]


def test_a_text_that_was_shortened_while_reading_is_stored_as_truncated(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(prepare, "MAX_USABLE_TEXT", 5)
    warehouse.ingest(tiny("bert"), corpus=["a b c d e", "a b c"], annotator="none", too_long="truncate")
    found = tuples(warehouse, "SELECT text, truncated FROM sequences ORDER BY seq")
    assert found == [("a b c", True), ("a b c", False)]


def test_stanza_is_loaded_once_for_generating_and_not_at_all_for_a_second_model(
    warehouse, tiny, stanza_dir, monkeypatch
):
    loads, load = [], stanza.Pipeline
    monkeypatch.setattr(stanza, "Pipeline", lambda *given, **named: loads.append(1) or load(*given, **named))
    monkeypatch.setattr("attnwh.ingest.sizes.SHARD_RECORDS", 1)
    warehouse.ingest(tiny("gpt2"), corpus=TEXTS, stanza_dir=stanza_dir, generate=4)
    assert value(warehouse, "SELECT count(DISTINCT seq) FROM words WHERE generated AND upos IS NOT NULL") == 2
    warehouse.ingest(tiny("bert"), corpus=TEXTS, stanza_dir=stanza_dir)
    assert loads == [1]
    words = """SELECT seq, form, sentence, lemma, upos, xpos, feats, deprel, parent_word
        FROM words WHERE run = ? AND word > 0 AND NOT generated ORDER BY seq, word"""
    assert tuples(warehouse, words, ["bert"]) == tuples(warehouse, words, ["gpt2"])
    assert value(warehouse, "SELECT max(sentence) FROM words WHERE run = 'bert'") > 0


def test_without_annotations_the_probes_are_empty_and_ls_says_why(cli, warehouse, tiny, tmp_path):
    (tmp_path / "c.txt").write_text("\n".join(TEXTS))
    warehouse.ingest(tiny("bert"), corpus="c.txt", annotator="none")
    counts = [
        value(warehouse, f"SELECT count(*) FROM {v}") for v in ("head_stats", "pos_probe", "best_dependency_heads")
    ]
    assert counts == [12, 0, 0]
    assert "--annotator none" in cli("ls").out


def test_the_detected_language_is_recorded_and_kept_for_later_ingests(warehouse, tiny, stanza_dir, monkeypatch, capfd):
    french = [
        "La marée monte deux fois par jour.",
        "Elle laisse des coquillages sur le sable, et les mouettes la suivent.",
    ]
    asked = record_stanza_calls(monkeypatch)
    options = {"stanza_dir": with_second_language(stanza_dir, "fr"), "no_attention": True}
    warehouse.ingest(tiny("bert"), corpus=french, **options)
    assert not warehouse.ingest(tiny("bert"), corpus=french, lang="fr", **options).written
    with pytest.raises(AttnwhError, match="exists with --lang fr"):
        warehouse.ingest(tiny("bert"), corpus=french, lang="en", **options)
    asked.clear()
    capfd.readouterr()
    warehouse.ingest(like="bert", corpus=["12"], run="like", **options)
    warehouse.ingest(run="bert", corpus=["12"], append=True, **options)
    assert "was detected" not in capfd.readouterr().err
    assert asked == [("fr", ["12"])] * 2
    assert value(warehouse, "SELECT ingests->>'$[0].detected.lang' FROM runs WHERE run = 'bert'") == "fr"


def test_a_generated_target_is_annotated_in_the_targets_language(warehouse, translator, stanza_dir, monkeypatch, capfd):
    asked = record_stanza_calls(monkeypatch)
    options = {"stack": "cross", "stanza_dir": with_second_language(stanza_dir, "de")}
    warehouse.ingest(translator("t5"), corpus=[{"translation": {"de": "Ja.", "en": "Yes."}}], generate=3, **options)
    assert sorted(lang for lang, _ in asked) == ["de", "en"]
    assert ("de", ["Ja."]) not in asked
    assert "give --target-lang" not in capfd.readouterr().err
    warehouse.ingest(translator("t5"), corpus=[{"text": "Yes.", "text_pair": "Ja."}], run="unsaid", **options)
    assert "give --target-lang" in capfd.readouterr().err
