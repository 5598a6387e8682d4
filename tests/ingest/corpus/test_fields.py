"""A row's fields reach the model as they were saved: their white space, their nesting, and what is not text."""

import json
from pathlib import Path

import pytest
from corpora import jsonl, parquet, read, texts, workbook
from hypothesis import given, settings
from hypothesis import strategies as st

from attnwh import AttnwhError

ASKED = [{"role": "user", "content": "Is it so?"}]
CELL = st.text(' \t\n",;ab', max_size=5)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@settings(max_examples=40)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=3), st.sampled_from(["", " "]))
def test_what_stands_in_quotes_is_the_cell(cells, padding):
    def quoted(cell):
        return '"' + cell.replace('"', '""') + '"'

    rows = [(f"{before}word{after}", f"{after}x") for before, after in cells]
    content = "id,text,other\n" + "".join(
        f"{padding}{n}{padding},{padding}{quoted(text)},{quoted(other)}\n" for n, (text, other) in enumerate(rows)
    )
    found = [(record.source_id, record.text, record.meta["other"]) for record in read("c.csv", content)]
    assert found == [(str(n), *row) for n, row in enumerate(rows)]


def test_a_prompt_and_its_answer_are_the_same_from_every_kind_of_table():
    row = {"text": "Q: is it?\nA:\n", "answer": " yes"}
    contents = {
        "c.jsonl": json.dumps(row),
        "c.csv": 'text,answer\n"Q: is it?\nA:\n"," yes"\n',
        "c.xlsx": workbook(rows=[list(row), list(row.values())]),
    }
    for name, content in contents.items():
        (record,) = read(name, content, answer_column="answer", no_space=True)
        assert {"text": record.text, "answer": record.answer} == row


def test_a_space_without_quotes_is_padding_unless_every_space_counts():
    content = "text,answer\nit is , so\n"
    (record,) = read("c.csv", content, answer_column="answer")
    assert (record.text, record.answer) == ("it is", "so")
    with pytest.raises(AttnwhError, match=r"line 2: text starts or ends with a space.*Put quotes"):
        read("c.csv", answer_column="answer", no_space=True)


def test_every_column_flag_takes_a_dotted_path():
    row = {"a": {"first": "it is", "second": "so", "kind": "yes", "ids": ["x", "y"], "from": "d", "other": 1}}
    columns = {"text": "a.first", "pair": "a.second", "label": "a.kind", "id": "a.ids.1", "doc": "a.from"}
    (record,) = read(jsonl("c.jsonl", row), **{f"{name}_column": path for name, path in columns.items()})
    assert (record.text, record.label, record.source_id, record.doc) == ("it is so", "yes", "y", "d")
    assert record.meta["a"]["other"] == 1


def test_a_nested_chat_brings_its_own_tools():
    tools = [{"type": "function", "function": {"name": "tide"}}]
    rows = [{"custom_id": n, "body": {"model": "m", "messages": ASKED, "tools": tools}} for n in range(2)]
    records = read(jsonl("c.jsonl", *rows), text_column="body.messages")
    assert [(each.roles, each.text, json.loads(each.chat)["tools"]) for each in records] == [
        (["user"], "Is it so?", tools)
    ] * 2


def test_the_rows_are_the_list_that_has_the_text():
    prompts = [{"clean": "it is", "answers": [" so"]}, {"clean": "it was", "answers": [" not"]}]
    content = {"seq_labels": ["a", "b", "c"], "word_idxs": [{"end": 1}], "prompts": prompts}
    records = read("c.json", json.dumps(content), text_column="clean", answer_column="answers.0")
    assert [(record.text, record.answer) for record in records] == [("it is", "so"), ("it was", "not")]
    with_a_gap = json.dumps(content | {"prompts": [{"clean": None}, *prompts]})
    assert texts("c.json", with_a_gap, text_column="clean") == ["it is", "it was"]
    with pytest.raises(AttnwhError, match="'prompts' and 'more' each hold rows"):
        read("c.json", json.dumps(content | {"more": prompts[:1]}), text_column="clean")


@pytest.mark.parametrize("line", ["{}\t{}", "{}. {}", "  {}) {}", "{} {}"])
def test_consecutive_numbers_before_the_lines_are_ids(line):
    lines = ["The tide comes in.", "3 gulls follow it.", "We walk home."]
    content = "".join(line.format(n, text) + "\n" for n, text in enumerate(lines, 1))
    assert [(each.source_id, each.text) for each in read("c.txt", content)] == list(zip("123", lines, strict=True))
    assert texts("c.txt", input_format="text") == [each.strip() for each in content.splitlines()]


@pytest.mark.parametrize(
    "line", ["199{0} had {0} floods.", "{0} + {0} is", "{0} {0}0 {0}00", "{} is less than", "{}", "1{0} is {0} more"]
)
def test_years_sums_and_series_are_text(line):
    lines = [line.format(n) for n in (1, 2, 3)]
    assert texts("c.txt", "\n".join(lines)) == lines


def test_a_numbered_line_without_text_is_a_skipped_input():
    records = read("c.txt", "7. It is so.\n8.\n9. And so it is.\n10. It was.\n")
    assert [(each.source_id, bool(each.skip)) for each in records] == [
        ("7", False),
        ("8", True),
        ("9", False),
        ("10", False),
    ]


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("image", {"bytes": PNG, "path": "a.png"}, {"path": "a.png"}),
        ("image", PNG, None),
        ("audio", {"array": [0.0, 0.5], "sampling_rate": 16000}, {"sampling_rate": 16000}),
        ("image", [[0, 255], [3, 4]], []),
        ("images", ["a.jpg"], ["a.jpg"]),
        ("audio_path", "clips/a.wav", "clips/a.wav"),
    ],
)
def test_a_text_model_is_said_not_to_read_images_and_audio(capsys, name, value, kept):
    (record,) = read("c.parquet", parquet([{"caption": "A gull on the sand.", name: value}]))
    assert (record.text, record.meta.get(name)) == ("A gull on the sand.", kept)
    assert f"this model does not read what is in '{name}'" in capsys.readouterr().err
    with pytest.raises(AttnwhError, match="this model reads only text"):
        read("c.parquet", parquet([{name: value, "label": 1}]))
    with pytest.raises(AttnwhError, match=f"'{name}' is not text"):
        read("c.parquet", parquet([{name: value, "text": "a"}]), text_column=name)


def test_the_name_of_a_file_may_be_the_text():
    assert texts("c.csv", "word,n\ncat.jpg,1\ndog.png,2\n", text_column="word") == ["cat.jpg", "dog.png"]


def test_a_picture_is_no_corpus_for_a_text_model():
    Path("a.png").write_bytes(PNG)
    with pytest.raises(AttnwhError, match="The corpus has images, which this model does not read"):
        read("a.png")


def test_a_templates_field_ends_a_word():
    row = {"century": "17", "year": "32", "noun": "war"}
    for keep in ([], [r"\S+"]):
        (record,) = read(jsonl("c.jsonl", row), template="The {noun}s of {century}{year}", keep=keep)
        assert [word.form for word in record.words] == ["The", "war", "s", "of", "17", "32"]
