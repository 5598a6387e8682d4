"""Prompts that attnwh builds: --template, --as-chat, and the built-in corpora."""

import json

import pytest
from corpora import jsonl, read
from hypothesis import given
from hypothesis import strategies as st

from attnwh import AttnwhError
from attnwh.ingest.corpus.template import Template

ODD = '{}[]"\\n \n0é'
ROW = {
    "question": "Why {0} or {question}?",
    "passages": [{"title": "A", "text": "aa {}"}, {"title": "B", "text": "bb"}],
}


def marked(record):
    return [(span.name, span.label, record.text[span.start : span.end]) for span in record.spans]


def test_fields_become_spans_and_braces_in_the_data_stay_text():
    (record,) = read(jsonl("c.jsonl", ROW | {"label": 1}), template=r"{{x}} {passages.text}\nQ\\n: {Question}")
    assert record.text == "{x} aa {}\nbb\nQ\\n: Why {0} or {question}?"
    assert marked(record) == [("passages", "0", "aa {}"), ("passages", "1", "bb"), ("Question", None, ROW["question"])]
    assert (record.label, record.meta, record.is_question) == ("1", ROW, False)


def test_parts_of_one_field_and_items_by_number():
    (record,) = read("c.json", json.dumps(ROW), template="{question} {passages.1.title}: {passages.text}")
    assert marked(record)[1:] == [
        ("passages.1.title", None, "B"),
        ("passages.text", "0", "aa {}"),
        ("passages.text", "1", "bb"),
    ]


@given(st.lists(st.text(ODD), min_size=1, max_size=4), st.text(ODD, min_size=1))
def test_each_span_covers_its_value_whatever_the_text(items, other):
    record = Template("<{items}>{other}").fill("here", {"items": items, "other": other})
    assert record.text == "<" + "\n".join(items) + ">" + other
    wanted = [*(("items", str(n), item) for n, item in enumerate(items)), ("other", None, other)]
    assert marked(record) == [span for span in wanted if span[2].strip()]


def test_a_spreadsheet_gives_the_same_prompts(capsys):
    rows = [
        {"q": "Why so?", "docs": ["a b", "c"], "extra": None, "n": 3},
        {"q": "How?", "docs": ["d"], "extra": "x y", "n": 4},
    ]
    cells = 'Q;Docs;Extra;N\nWhy so?;"[""a b"", ""c""]";;3\nHow?;"[""d""]";x y;4\n'
    found = [read(*file, template="{docs} {extra} {q} {n}") for file in ([jsonl("c.jsonl", *rows)], ["c.csv", cells])]
    assert [(r.text, r.spans) for r in found[0]] == [(r.text, r.spans) for r in found[1]]
    assert found[0][0].text == "a b\nc  Why so? 3"
    assert capsys.readouterr().err.count("{extra} in 1 row") == 2
    with pytest.raises(AttnwhError, match=r"line 2: .* not JSON"):  # as pandas writes a list
        read("p.csv", "docs,q\n\"['a', 'b']\",Why?\n", template="{docs} {q}")
    (record,) = read(jsonl("d.jsonl", {"code": '["a", "b"]'}), template="{code}")  # where a list could have been one
    assert marked(record) == [("code", None, '["a", "b"]')]


def test_a_rows_own_spans_move_with_its_text_and_its_pair_is_a_field():
    corpus = jsonl("c.jsonl", {"text": "the sea is", "text_pair": "water", "spans": [[4, 7, "e"]]})
    (record,) = read(corpus, template="Say {text_pair}: {text}")
    assert (record.text, marked(record)[-1]) == ("Say water: the sea is", ("e", "e", "sea"))
    with pytest.raises(AttnwhError, match="refer to the field `text`"):
        read(corpus, template="Say this: {text_pair}")
    (chat,) = read(jsonl("d.jsonl", {"user": "Why?"}), template="Answer: {user}", as_chat=True)
    assert marked(chat) == [("user", None, "Why?")]


def test_a_format_without_fields_has_its_text():
    records = read("c.txt", "0 too bad\n1 so good\n", input_format="labelled", template="Review: {text} Stars: {label}")
    assert [(r.text, r.label) for r in records] == [
        ("Review: too bad Stars: 0", "0"),
        ("Review: so good Stars: 1", "1"),
    ]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{questoin}", "Did you mean 'question'"),
        ("{passages.body}", "no row has a value"),
        ("{question.__class__}", "no row has a value"),
        ("{passages[0]}", "no row has a value"),
        ("{passages}", r"not text.*\{passages.title\}"),
        ("{question!r}", "not a field's name"),
        ("{question:>99999999999}", "not a field's name"),
        ('{"a": 1} {question}', "literal brace twice"),
        ("{question", "unmatched brace"),
        ("question", "names no field"),
    ],
)
def test_a_template_evaluates_nothing(template, message):
    with pytest.raises(AttnwhError, match=message):
        read(jsonl("c.jsonl", ROW), template=template)


def test_as_chat_is_the_chat_that_one_would_have_written():
    row = {"system": "Be brief.", "doc_text": "The sea.", "ask": "What?", "reply": "Water."}
    (built,) = read(jsonl("c.jsonl", row), template="{doc_text} {ask}", pair_column="reply", as_chat=True)
    said = {"system": "Be brief.", "user": "The sea. What?", "assistant": "Water."}
    (written,) = read(jsonl("d.jsonl", {"messages": [{"role": r, "content": text} for r, text in said.items()]}))
    assert [getattr(built, name) for name in ("text", "segments", "roles", "words")] == [
        getattr(written, name) for name in ("text", "segments", "roles", "words")
    ]
    assert marked(built) == [*marked(written), ("doc_text", None, "The sea."), ("ask", None, "What?")]
    (quoted,) = read("c.jsonl", template="{system} {ask}", as_chat=True)
    assert (quoted.roles, quoted.text) == (["user"], "Be brief. What?")
    with pytest.raises(AttnwhError, match="sends one message"):
        read(jsonl("e.jsonl", {"text": "a b", "text_pair": "c d"}), as_chat=True)


@pytest.mark.parametrize("name", ["repeats", "needles", "ioi"])
def test_a_builtin_corpus_is_seeded_and_sized(name):
    first, more, other = (read(f"builtin:{name}", **given) for given in ({"limit": 3}, {}, {"limit": 3, "seed": 1}))
    assert (len(more), more[:3]) == (100, first)
    assert {record.text for record in first}.isdisjoint(record.text for record in other)
    for record in read(f"builtin:{name}", limit=3, length=3000):
        assert len(record.text.split()) == pytest.approx(3000, abs=40)


def test_the_builtin_corpora_hold_their_answers():
    for record in read("builtin:repeats"):
        (_, _, first), (_, _, second) = marked(record)
        assert (record.text, len(set(first.split())), second) == (f"{first} {first}", 25, first)
        assert record.text == f"{record.meta['prompt']} {record.meta['answer']}"
    for record, prompt in zip(read("builtin:needles"), read("builtin:needles", text_column="prompt"), strict=True):
        secret = record.meta["answer"]
        assert (marked(record), marked(prompt)) == (
            [("needle", None, secret), ("answer", None, secret)],
            marked(record)[:1],
        )
        assert record.text == f"{prompt.text} {secret}"
        assert [[word.form for word in record.words].count(part) for part in secret.split()] == [2] * 5
    for clean, corrupt in zip(read("builtin:ioi"), read("builtin:ioi", text_column="corrupt"), strict=True):
        answer, foil = clean.meta["answer"], clean.meta["foil"]
        spans = {"indirect object": answer, "subject": foil, "second subject": foil, "end": "to"}
        assert {name: text for name, _, text in marked(clean)} == spans
        assert {name: text for name, _, text in marked(corrupt)} == spans | {"second subject": answer}
        assert (clean.text.index(answer) < clean.text.index(foil)) == (clean.meta["order"] == "ABBA")
    with pytest.raises(AttnwhError, match="give one of builtin:repeats"):
        read("builtin:needle")
