"""Translations, as `source ||| target` lines and as Hugging Face's objects."""

import json

import pytest
from corpora import read, record_stanza_calls, with_second_language

from attnwh import AttnwhError

OBJECTS = "\n".join(json.dumps({"id": n, "translation": {"de": "Ja.", "en": "Yes.", "fr": "Oui."}}) for n in range(2))
TWO = json.dumps({"translation": {"de": "Ja.", "en": "Yes."}})


def sides(*arguments, **options):
    return [[record.text[slice(*part)] for part in record.parts] for record in read(*arguments, **options)]


def test_lines_keep_the_words_that_spaces_set_apart():
    first, blank, empty, last = read(
        "c.src-tgt", "\ufeffdon 't e-mail .  ||| aujourd' hui  \r\n\r\n ||| b\r\n1 a|||2,5 b\r\n"
    )
    assert [word.form for word in first.words] == ["don", "'t", "e-mail", ".", "aujourd'", "hui"]
    assert (first.segments, empty.skip, last.text, last.origin) == (
        [(0, 15), (16, 28)],
        "empty text",
        "1 a 2,5 b",
        "c.src-tgt, line 4",
    )
    assert (blank.skip, blank.origin) == ("empty text", "c.src-tgt, line 2")
    assert sides("c.src-tgt", target_column="source", stack="cross")[-1] == ["2,5 b", "1 a"]
    assert sides("c.src-tgt", text_column="target", pair_column="source")[-1] == ["2,5 b", "1 a"]
    assert sides("c.src-tgt", text_column="source")[-1] == ["1 a"]


@pytest.mark.parametrize(("line", "times"), [("e f", 0), ("e ||| f ||| g", 2)])
def test_a_line_that_is_not_a_pair_is_named(line, times):
    with pytest.raises(AttnwhError, match=rf"line 3: expected \|\|\| once, and found it {times} times"):
        read("c.txt", f"a ||| b\nc ||| d\n{line}\nh ||| i\n")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (TWO, {}, ["Yes.", "Ja."]),
        (TWO, {"lang": "de"}, ["Ja.", "Yes."]),
        (OBJECTS, {"lang": "de_DE", "target_lang": "fr_XX"}, ["Ja.", "Oui."]),
        (OBJECTS, {"text_column": "translation.fr", "pair_column": "en"}, ["Oui.", "Yes."]),
        (OBJECTS, {"text_column": "fr"}, ["Oui."]),
        (OBJECTS, {"template": "Say {translation.en}", "pair_column": "de"}, ["Say Yes.", "Ja."]),
        (json.dumps({"text": "So.", "translation": {"de": "Also."}}), {}, ["So."]),
    ],
)
def test_languages_or_columns_pick_the_sides_of_an_object(content, options, expected):
    assert sides("c.jsonl", content, **options)[0] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (OBJECTS, {}, "--target-lang must be .* de, fr"),
        (TWO, {"target_lang": "en"}, "Give --lang"),
        (TWO, {"lang": "fr"}, "--lang must"),
    ],
)
def test_a_direction_is_not_guessed(content, options, message):
    with pytest.raises(AttnwhError, match=message):
        read("c.jsonl", content, **options)


def test_each_side_is_annotated_in_its_own_language(stanza_dir, monkeypatch):
    asked = record_stanza_calls(monkeypatch)
    options = {"annotator": "stanza", "stanza_dir": with_second_language(stanza_dir, "de")}
    (record,) = read([json.loads(TWO)], stack="cross", **options)
    assert asked == [("en", ["Yes."]), ("de", ["Ja."])]
    for start, end in record.segments:
        assert any(word.upos for word in record.words if start <= word.start < end)


def test_an_object_as_pandas_writes_it_and_a_table_with_empty_cells():
    assert sides("c.csv", """id,translation\n1,"{'en': 'It is so.', 'fr': ""C'est ainsi.""}"\n""") == [
        ["It is so.", "C'est ainsi."]
    ]
    assert sides("c.txt", "text|id|x|y|z\na b|1|||5\nc d|2|||6\ne f|3|||7\ng h|4|||8\n", text_column="text")[0] == [
        "a b"
    ]
