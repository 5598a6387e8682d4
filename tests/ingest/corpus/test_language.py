"""The language that Stanza is asked for, when nobody has named one."""

import pytest
from corpora import read, record_stanza_calls, with_second_language

from attnwh import AttnwhError
from attnwh.ingest.corpus import annotation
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


def test_text_is_annotated_in_the_given_or_detected_language_or_else_in_english(stanza_dir, monkeypatch, capfd):
    asked = record_stanza_calls(monkeypatch)
    options = {"annotator": "stanza", "stanza_dir": with_second_language(stanza_dir, "fr")}
    read(FRENCH, **options)
    assert "language was detected as fr" in capfd.readouterr().err
    read(FRENCH, lang="en", **options)
    assert "was detected" not in capfd.readouterr().err
    read(["12"], **options)
    assert "could not be detected, so it is annotated as en" in capfd.readouterr().err
    assert asked == [("fr", FRENCH), ("en", FRENCH), ("en", ["12"])]


def test_a_mixed_corpus_is_not_annotated_as_english_unless_the_user_says_so(stanza_dir, monkeypatch):
    asked = record_stanza_calls(monkeypatch)
    options = {"annotator": "stanza", "stanza_dir": stanza_dir}
    with pytest.raises(AttnwhError, match=r"much of it is in fr.*give --lang\."):
        read(ENGLISH + FRENCH, **options)
    assert asked == []
    read(ENGLISH + FRENCH, lang="en", **options)
    assert asked == [("en", ENGLISH + FRENCH)]


def test_mixed_second_segments_are_refused_too(stanza_dir):
    pairs = [{"text": ENGLISH[1], "text_pair": second} for second in ENGLISH + FRENCH]
    with pytest.raises(AttnwhError, match=r"much of it is in fr.*give --target-lang\."):
        read(pairs, annotator="stanza", stanza_dir=stanza_dir)


def test_a_corpus_that_is_sorted_by_language_is_refused_as_a_shuffled_one_is(stanza_dir, monkeypatch):
    monkeypatch.setattr(annotation, "BATCH_RECORDS", 2)
    asked = record_stanza_calls(monkeypatch)
    options = {"annotator": "stanza", "stanza_dir": stanza_dir}
    with pytest.raises(AttnwhError, match=r"much of it is in fr, and annotating that as en .* give --lang\."):
        read(ENGLISH + FRENCH, **options)
    assert asked == [("en", ENGLISH)]
    pairs = [{"text": ENGLISH[1], "text_pair": second} for second in ENGLISH + FRENCH]
    with pytest.raises(AttnwhError, match=r"much of it is in fr, .* give --target-lang\."):
        read(pairs, **options)


def test_a_few_foreign_texts_in_a_row_get_a_warning(stanza_dir, monkeypatch, capfd):
    monkeypatch.setattr(annotation, "BATCH_RECORDS", 2)
    asked = record_stanza_calls(monkeypatch)
    read(6 * ENGLISH + FRENCH, annotator="stanza", stanza_dir=stanza_dir)
    assert asked[-1] == ("en", FRENCH)
    assert capfd.readouterr().err.count("some of the text seems to be in fr") == 1


def test_a_dry_run_checks_the_language_of_the_whole_corpus(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(annotation, "BATCH_RECORDS", 2)
    pairs = [{"text": ENGLISH[1], "text_pair": second} for second in ENGLISH + FRENCH]
    for corpus, flag in [(ENGLISH + FRENCH, "--lang"), (pairs, "--target-lang")]:
        with pytest.raises(AttnwhError, match=f"much of it is in fr, .* give {flag}"):
            warehouse.ingest(tiny("bert"), corpus=corpus, annotator="stanza", dry_run=True)
