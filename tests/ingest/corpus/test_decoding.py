"""Bytes to text, and text to JSON values: what the libraries are trusted with, and where they need a guard."""

import gc
import json
import sys
import tracemalloc
from pathlib import Path

import pytest
from corpora import read, texts
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attnwh import AttnwhError
from attnwh.ingest.corpus.formats import input_file, json_values
from attnwh.ingest.corpus.formats.values import json_safe

anywhere = settings(suppress_health_check=list(HealthCheck))


def saved(content):
    Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return input_file.InputFile(Path("f"), "f")


@anywhere
@given(st.text("ab .£§é©±…😂中\x1b\u200b", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_sound_unicode_is_never_taken_for_anything_else(text, encoding):
    assert "".join(line for _, line in saved(text.encode(encoding)).lines()) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["Hyvää päivää! Tänään on kylmä sää.", "25°C 30°C ½ £5", "“Yes.” “No.” “Why…”"])
def test_text_that_is_dense_in_accents_or_signs_is_text(text, encoding):
    assert list(saved(text.encode(encoding)).lines()) == [(1, text)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Отличный товар", "cp1251"), ("Отличный товар", "koi8-r"), ("Πολύ καλό", "cp1253"), ("מוצר מצוין", "cp1255")],
)
def test_another_script_among_ascii_columns_is_not_windows_1252(text, encoding):
    content = ("id,url,text\n" + f"1,https://example.com/shop/products/a-long-name,{text}\n" * 4).encode(encoding)
    with pytest.raises(AttnwhError, match=r"line 2: .*--encoding"):
        read("c.csv", content)
    assert texts("c.csv", encoding=encoding) == [text] * 4


def test_one_stray_nul_does_not_make_utf_16():
    with pytest.raises(AttnwhError, match="--encoding"):
        list(saved("a café\0 here".encode("cp1252")).lines())


def test_an_encoding_that_the_text_mentions_is_not_its_own():
    assert texts("c.txt", "charset=utf-16, they said at the café") == ["charset=utf-16, they said at the café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_the_start_may_end_inside_a_character(monkeypatch, encoding, shift):
    text = "so" + "o" * shift + " we laughed 😂😂 at the café" * 40
    for extra in range(0, 32, 4):
        monkeypatch.setattr(input_file, "ENCODING_SAMPLE", 400 + extra)
        assert list(saved(text.encode(encoding)).lines()) == [(1, text)]


def test_a_byte_past_the_start_that_does_not_fit_names_its_line(monkeypatch):
    monkeypatch.setattr(input_file, "ENCODING_SAMPLE", 400)
    content = b"plain words\n" * 3000 + "café\n".encode("cp1252")
    with pytest.raises(AttnwhError, match=r"line 3001: .*--encoding"):
        read("c.txt", content, input_format="text")
    assert texts("c.txt", encoding="cp1252")[-1] == "café"


WORDS = st.lists(st.sampled_from([*'a "\\,]\n😂é', "\ud83d", "NaN", "-Infinity", ",]"]), max_size=6).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@anywhere
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.integers(1, 40))
def test_json_is_what_pythons_own_parser_gives_wherever_it_is_cut(monkeypatch, items, indent, piece):
    monkeypatch.setattr(input_file, "MAX_LINE", piece)
    monkeypatch.setattr(json_values, "WINDOW", piece)
    monkeypatch.setattr(json_values, "MAX_WINDOW", piece)
    text = json.dumps(items, indent=indent)
    assert json.dumps([json_safe(item) for _, item in json_values.json_values(saved(text))]) == json.dumps(
        json_safe(json.loads(text))
    )


def test_a_comma_may_end_any_array_and_text_is_never_repaired():
    content = '[{"text": "a,] NaN \ufeff", "tags": [[1,], -Infinity,\n],\n"n": 1.5e3},\n"b",\n]'
    assert list(json_values.json_values(saved(content))) == [
        (1, {"text": "a,] NaN \ufeff", "tags": [[1], None], "n": 1500.0}),
        (4, "b"),
    ]


@pytest.mark.parametrize("between", [",", ",\n"])
def test_an_array_is_read_in_memory_that_does_not_grow_with_it(monkeypatch, between):
    monkeypatch.setattr(input_file, "MAX_LINE", 10_000)
    monkeypatch.setattr(input_file, "ENCODING_SAMPLE", 400)
    row = json.dumps({"text": "word " * 200})
    file = saved('{"data": [' + between.join([row] * 3000) + "]}")
    assert file.encoding == "utf-8"
    tracemalloc.start()
    try:
        assert sum(1 for _ in json_values.json_values(file, under="data")) == 3000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < file.path.stat().st_size / 5


def test_json_as_people_leave_it_with_each_values_line():
    content = '\ufeff{"a": NaN}\n\n\ufeff{"a": 1e999, "b": [1], "b": [1]} "c"\n[\n {\n"a": 98765432109876543210},\n]\n'
    assert list(json_values.json_values(saved(content))) == [
        (1, {"a": None}),
        (3, {"a": float("inf"), "b": [1]}),
        (3, "c"),
        (5, {"a": 98765432109876543210}),
    ]
    assert list(json_values.json_values(saved(" \n"))) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[" + "1" * 5000 + "]", "line 1: this is not valid JSON"),
        ('"a"\n"open\n"b"\n"c"\n', "line [23]: this"),
        ('"a"\n{"a": 1', "line 2: this is not valid JSON"),
        ('"a"\n"cut', "line 2: this is not valid JSON"),
        ('[{"a": 1},\n{"a": 2}\n', "line 2: .*the file ends inside a value"),
        ('[{"a": 1}, {"a": oops}]', "line 1: .*at column 18: 'oops}]'"),
        ('[{"a": 1}\n {"a": 2}]', "line 2: .*Expecting ',' or ']' at column 2"),
        ('{"a": 1,\n}', "line 2: .*a key in double quotes"),
        ('{"a": [1,,2]}', "line 1: .*at column 10"),
        ('["a\\x"]', "line 1: .*escape at column 4"),
        ('[{"a": {"b": 1,\n"b": 2}}]', "line 2: an object has the key 'b' twice"),
        ('{"a": [\n' + '"word",\n' * 30 + "1]}", "one value has over 100 characters"),
    ],
    ids=range(12),
)
def test_broken_json_is_an_error(monkeypatch, content, message):
    monkeypatch.setattr(json_values, "MAX_VALUE", 100)
    with pytest.raises(AttnwhError, match=message):
        list(json_values.json_values(saved(content)))


def test_stopping_early_says_nothing(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert texts("c.json", json.dumps([{"text": "a"}] * 500, indent=1), limit=1) == ["a"]
    gc.collect()
    assert complaints == []
