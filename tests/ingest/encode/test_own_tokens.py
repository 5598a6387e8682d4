"""A model gets the tokens that its tokenizer or its chat template gives, and no others."""

import datetime
import shutil
import sys
from pathlib import Path

import pytest
import seq2seq
import transformers as t
import unusual
from helpers import tuples, value
from unusual import CLASSIFIER, END, chat_model, template

from attnwh import AttnwhError
from attnwh.ingest import inherited, pipeline

LIGHT = {"annotator": "none", "no_attention": True}
ASKED = [{"role": "user", "content": "Is it so?"}]
DATED = template(start="{{ strftime_now('%A %-d %B %Y, 100%%') }} ")


def ids_of(warehouse, run):
    return [ids for (ids,) in tuples(warehouse, "SELECT token_ids FROM sequences WHERE run = ? ORDER BY seq", [run])]


def test_only_a_language_models_plain_text_gets_a_start_token(warehouse, tiny):
    own = t.AutoTokenizer.from_pretrained(tiny("gpt2"))("it is so").input_ids
    models = {
        "classifier": tiny("gpt2", CLASSIFIER),
        "bare": tiny("gpt2", t.AutoModel),
        "embedder": unusual.embedder("e", "gpt2"),
    }
    for run, model in models.items():
        assert "starts with" not in str(warehouse.ingest(model, corpus=["it is so"], run=run, **LIGHT))
        assert ids_of(warehouse, run) == [own]
    assert f"Plain text starts with {END}" in str(warehouse.ingest(tiny("gpt2"), corpus=["it is so"], **LIGHT))
    assert ids_of(warehouse, "gpt2") == [[0, *own]]
    assert "starts with" not in str(warehouse.ingest(tiny("gpt2"), corpus=["so"], no_bos=True, run="no", **LIGHT))


def test_a_language_model_whose_configuration_names_no_class_keeps_its_start_token(warehouse, tiny):
    unusual.edit(Path(shutil.copytree(tiny("gpt2"), "m"), "config.json"), architectures=None)
    warehouse.ingest("m", corpus=["it"], **LIGHT)
    assert value(warehouse, "SELECT special FROM words WHERE idx = 0") == "bos"


def test_an_embedder_gets_the_case_and_the_length_that_sentence_transformers_gives_it(warehouse):
    folder = unusual.embedder("m", do_lower_case=True, max_seq_length=8)
    done = warehouse.ingest(folder, corpus=["The END Of", "of " * 7], **LIGHT)
    assert ids_of(warehouse, "m") == [t.AutoTokenizer.from_pretrained(folder)("the end of").input_ids]
    assert value(warehouse, "SELECT list(form ORDER BY idx) FROM words WHERE word > 0") == ["The", "END", "Of"]
    assert "9 tokens, over 8" in done.first_reason and "sentence-transformers gives this model at most 8" in str(done)
    assert warehouse.ingest(folder, corpus=["of " * 7], max_tokens=9, run="more", **LIGHT).sequences == 1
    unusual.edit("m/sentence_bert_config.json", do_lower_case=False)
    with pytest.raises(AttnwhError, match="other settings of sentence-transformers"):
        warehouse.ingest(folder, corpus=["The END Of", "of " * 7], **LIGHT)


@pytest.mark.parametrize("before_answer", ["", " ", "\n"])
def test_an_answer_is_spaced_as_the_template_would_write_it(warehouse, before_answer):
    folder = chat_model("m", template(before_answer=before_answer))
    rows = [{"messages": ASKED, "answer": "the", "foil": "of"}]
    warehouse.ingest(folder, corpus=rows, answer_column="answer", foil_column="foil", **LIGHT)
    tokenizer = t.AutoTokenizer.from_pretrained(folder)
    for column, text in {"answer_ids": "the", "foil_ids": "of"}.items():
        whole = tokenizer.apply_chat_template([*ASKED, {"role": "assistant", "content": text}]).input_ids
        assert ids_of(warehouse, "m")[0] + value(warehouse, f"SELECT {column} FROM predictions") == whole[:-1]


def test_a_rows_variables_and_documents_reach_the_template(warehouse):
    start = "{% if enable_thinking is false %}no thinking {% endif %}"
    start += "{% for d in documents or [] %}{{ d.text }} {% endfor %}"
    folder, documents = chat_model("m", template(start=start)), [{"title": "t", "text": "the sea"}]
    rows = [
        {"messages": ASKED, "chat_template_kwargs": {"enable_thinking": False}},
        {"messages": ASKED, "documents": documents},
        {"messages": [{"role": " USER ", "content": "Is it so?"}]},
        {"messages": ASKED, "chat_template_kwargs": {"chat_template": "another"}},
    ]
    done = warehouse.ingest(folder, corpus=rows, **LIGHT)
    apply = t.AutoTokenizer.from_pretrained(folder).apply_chat_template
    expected = [apply(ASKED, **own).input_ids for own in ({"enable_thinking": False}, {"documents": documents}, {})]
    assert ids_of(warehouse, "m") == expected and len(set(map(len, expected))) == 3
    assert value(warehouse, "SELECT DISTINCT role FROM words WHERE word > 0") == "user"
    assert "has chat_template, which is not a variable" in done.first_reason


def test_a_run_keeps_the_date_that_its_template_printed(warehouse, monkeypatch):
    def on(day):
        monkeypatch.setattr(inherited, "now", lambda: datetime.datetime(2031, 3, day, 12).astimezone().isoformat())

    def dates(run):
        return {tokenizer.decode(ids).partition(END)[0] for ids in ids_of(warehouse, run)}

    folder, options = chat_model("m", DATED), {"corpus": ["so"], "as_chat": True, **LIGHT}
    tokenizer, first = t.AutoTokenizer.from_pretrained(folder), {"Sunday 2 March 2031, 100% "}
    on(2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(pipeline.Stage, "publish", lambda stage: sys.exit())
        warehouse.ingest(folder, **options)
    on(3)
    warehouse.ingest(folder, **options)  # which resumes
    assert not warehouse.ingest(folder, **options).written
    warehouse.ingest(like="m", corpus=["it"], run="like")
    warehouse.ingest(run="m", corpus=["it is"], append=True)
    assert dates("m") == dates("like") == first and len(ids_of(warehouse, "m")) == 2
    assert value(warehouse, "SELECT DISTINCT settings->>'date' FROM runs") == "2031-03-02"
    warehouse.ingest(folder, run="later", **options)
    warehouse.ingest(folder, run="given", date=datetime.date(2030, 12, 25), **options)
    assert (dates("later"), dates("given")) == ({"Monday 3 March 2031, 100% "}, {"Wednesday 25 December 2030, 100% "})
    with pytest.raises(AttnwhError, match="has --date 2031-03-02"):
        warehouse.ingest(run="m", corpus=["on"], append=True, date="2031-03-03")


def test_a_generated_marker_ends_a_word(warehouse):
    script = ["<|channel|>", "a", "<|message|>", "W", "e", "Ġand", "<|end|>", "D", "o"]
    warehouse.ingest(unusual.scripted("m", *script), corpus=[{"messages": ASKED}], generate=20, **LIGHT)
    found = value(warehouse, "SELECT list(form ORDER BY idx) FROM words WHERE generated")
    assert found == ["<|channel|>", "a", "<|message|>", "We", "and", "<|end|>", "Do", END]


def test_generated_reasoning_has_the_spans_that_it_would_have_in_the_corpus(warehouse):
    folder = unusual.scripted("m", "<think>", "a", "Ġand", "</think>", "N", "o")
    warehouse.ingest(folder, corpus=[{"messages": ASKED}], generate=20, run="generated", **LIGHT)
    answer = {"role": "assistant", "content": "<think>a and</think>No"}
    warehouse.ingest(folder, corpus=[{"messages": [*ASKED, answer]}], run="given", **LIGHT)
    query = """SELECT name, list(form ORDER BY idx) FROM span_words JOIN words USING (run, seq, idx, form)
        WHERE run = ? AND name IN ('assistant', 'reasoning') AND special IS NULL GROUP BY name ORDER BY name"""
    expected = [("assistant", ["a", "and", "No"]), ("reasoning", ["a", "and"])]
    assert tuples(warehouse, query, ["generated"]) == tuples(warehouse, query, ["given"]) == expected


def test_a_typed_language_wins_over_the_saved_one_in_any_spelling(warehouse):
    folder = seq2seq.save("mbart", Path("mbart").resolve())
    t.AutoTokenizer.from_pretrained(folder, src_lang="de_DE").save_pretrained(folder)
    rows = [{"translation": {"de": "Es ist so.", "en": "It is so."}}]
    columns = {"corpus": [{"text": "It is so.", "text_pair": "Es ist so."}], "target_lang": "de"}
    given = {
        "saved": columns,
        "typed": columns | {"lang": "en"},
        "short": {"corpus": rows, "lang": "en", "target_lang": "de"},
        "long": {"corpus": rows, "lang": "eng_Latn", "target_lang": "deu_Latn"},
    }
    tokenizer, found = t.AutoTokenizer.from_pretrained(folder), {}
    for run, options in given.items():
        warehouse.ingest(folder, stack="cross", run=run, **options, **LIGHT)
        found[run] = [form for form in tokenizer.convert_ids_to_tokens(ids_of(warehouse, run)[0]) if "_" in form]
    assert found == {"saved": ["de_DE", "de_DE"]} | {run: ["en_XX", "de_DE"] for run in ("typed", "short", "long")}
