"""Every format, as a clean file and as people save it."""

import gzip
import io
import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from corpora import CSV, EXPECTED, FILES, JSONL, ROWS, SHEET, parquet, read, texts, workbook
from helpers import data

from attnwh import AttnwhError


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_records(name):
    assert [(r.source_id, r.text, r.label, r.meta) for r in read(name, FILES[name])] == EXPECTED


@pytest.mark.parametrize("name", ["clean.csv", "rows.jsonl", "rows.parquet", "packed.tsv.gz"])
def test_standard_input(name, monkeypatch):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert texts("-") == [row["text"] for row in ROWS]


def test_named_columns():
    content = "Key,Premise,Hypothesis,Gold Label,Story,label\n"
    content += "7,It rains all day.,It is wet outside.,yes,s1,x\n8,Dry.,,no,s1,y\n"
    names = {"text": "premise", "pair": "hypothesis", "label": "gold_label", "id": "KEY", "doc": "story"}
    first, second = read("c.csv", content, **{f"{name}_column": column for name, column in names.items()})
    assert (first.source_id, first.label, first.doc, first.meta) == ("7", "yes", "s1", {"label": "x"})
    assert [first.text[a:b] for a, b in first.segments] == ["It rains all day.", "It is wet outside."]
    assert second.skip == "empty text"


def test_the_only_column_of_prose_is_the_text():
    assert texts("c.csv", "stars,opinion\n5,very good film indeed\n1,not for me at all\n")[1] == "not for me at all"


def test_a_stray_quote_in_a_tsv_swallows_no_row():
    content = 'sentence\tlabel\n"open but never\t1\nplain\t0\t\nclosed here"\t1\n'
    assert texts("c.tsv", content) == ['"open but never', "plain", 'closed here"']


def test_data_is_not_taken_for_a_header_or_a_wrapper():
    assert (
        texts("c.csv", "type,message\npost,we liked it a lot\ncomment,Thanks\npost,not for me at all\n")[1] == "Thanks"
    )
    assert texts("c.csv", ",text,kind\nr1,Fine,x\nr2,Great film,review\n") == ["Fine", "Great film"]
    assert texts("c.jsonl", '{"sentence": "We met.", "entities": [{"text": "We"}]}') == ["We met."]


def test_half_an_emoji_is_replaced():
    assert texts("c.jsonl", '{"text": "cut \\ud83d"}') == ["cut \ufffd"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("c.csv", "text,label\nwell, yes,1\n", {}, "line 2: the row has 3 cells"),
        ("c.csv", "text\nwell, yes\nno, never\nso, so\n", {}, "line 2: the row has 2 cells"),
        ("c.csv", 'text,label\nfine,1\n"open,1\nnext,0\n', {}, "line 3: the quotes do not match"),
        ("c.csv", "a very fine film,1\nnot a good one,0\n", {}, "line 1: this looks like data"),
        ("c.csv", "text,Text\na,b\n", {}, "two columns are called"),
        ("c.csv", "a,b\nthis is some prose,and so is this\n", {}, "'a', 'b'.*--text-column"),
        ("c.csv", CSV, {"text_column": "body"}, "none is 'body'"),
        ("c.csv", CSV, {"label_column": "stars"}, "'stars'. Check --label-column"),
        ("c.csv", 'text,spans\n a b,"[[0, 1, ""x""]]"\n', {}, "offsets alone"),
        ("c.tsv", 'text\n"a\nb"\n', {}, "quotes may join"),
        ("c.csv", "text\n", {}, "gives no sequences"),
        ("c.jsonl", JSONL + '{"text": oops}\n', {}, "line 4: this is not valid JSON"),
        ("c.json", json.dumps(ROWS)[:-1], {}, "not valid JSON"),
        ("c.jsonl", '{"text": "a", "text": "b"}', {}, "key 'text' twice"),
        ("c.jsonl", '{"text": "a"}\n{"text": ["b"]}', {}, "line 2: text is not text"),
        ("c.json", "[" * 100_000, {}, "cannot be read"),
        ("c.xlsx", workbook(a=SHEET, b=SHEET), {}, "Choose one with --sheet"),
        ("c.xlsx", b"PK\x03\x04junk", {}, "workbook cannot be read"),
        ("c.parquet", parquet(ROWS)[:-9], {}, "Parquet file cannot be read"),
        ("c.txt", "привет мир\n".encode("cp1251"), {}, "line 1: .*--encoding"),
        ("c.txt", "é\n".encode() + "é\n".encode("cp1252"), {}, "line 2: .*--encoding"),
        ("c.txt", "1 a\n0 b\n" * 5 + "c d\n1 e\n", {}, "line 11: .*no label"),
        ("c.txt", "a", {"encoding": "klingon"}, "unknown"),
        ("c.txt.gz", gzip.compress(b"words " * 1000)[:-12], {}, "gzip data is damaged"),
        ("c.txt", "a", {"keep": "("}, "--keep"),
        ("c.xml", "<html/>", {}, "expected PAN"),
        ("c.xml", '<!DOCTYPE a [<!ENTITY e "x">]><author>&e;</author>', {}, "XML cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_is_ambiguous_or_broken_is_explained(name, content, options, message):
    with pytest.raises(AttnwhError, match=message):
        read(name, content, **options)


def test_label_first_lines():
    sst = read(data("sst2/stsa.binary.dev"))
    assert (sst[0].text, Counter(record.label for record in sst)) == (
        "one long string of cliches .",
        {"0": 428, "1": 444},
    )
    trec = read(data("trec/TREC.train"), label_column="coarse")
    assert (len(trec), len({record.label for record in trec})) == (5452, 6)
    assert texts("c.txt", "1 First point\n2 Second point\n3 Third\n")[0] == "First point"
    assert texts("c.txt", "1 a\n0 b\n", input_format="text") == ["1 a", "0 b"]


def test_conll_x_is_told_by_its_content():
    (record,) = read("c.txt", "1\tDogs\tdog\tNN\tNNS\t_\t2\tnsubj\t2\tSBJ\n2\tbark\t_\tVB\tVBP\t_\t0\tROOT\t0\tROOT\n")
    assert (record.text, [word.parent for word in record.words]) == ("Dogs bark", [2, 0])


ARTICLES = {"1": ("Tide", ["Sea &amp; moon.", "It rises.", "It falls."]), "2": ("Bee", ["Bees fly.", "They hum."])}


@pytest.mark.parametrize("style", ["blocks", "json"])
def test_the_thesis_corpus_from_wikiextractor(style):
    for id, (title, lines) in ARTICLES.items():
        url, body = f"https://example.org/wiki?curid={id}", "\n".join(lines)
        block = f'<doc id="{id}" url="{url}" title="{title}">\n{title}\n\n{body}\n\n</doc>\n'
        line = json.dumps({"id": id, "revid": "9", "url": url, "title": title, "text": body})
        read(f"AA/wiki_0{id}", block if style == "blocks" else line)
    records = read("AA", unit="paragraph", pair=True, min_words=4, max_words=128, sample=1000)
    assert [(r.doc, r.meta["title"], r.text) for r in records] == [
        ("1", "Tide", "Sea & moon. It rises."),
        ("2", "Bee", "Bees fly. They hum."),
    ]


def test_a_folder_or_a_glob_makes_each_file_a_document(capfd):
    for name in ("b.txt", "a.txt", "README.md", ".hidden"):
        read(f"x[1]/{name}", name)
    assert [(record.doc, record.text) for record in read("x[1]")] == [("a.txt", "a.txt"), ("b.txt", "b.txt")]
    assert "README.md" in capfd.readouterr().err
    read("x[1]/c.csv", CSV)
    with pytest.raises(AttnwhError, match="holds csv and text files"):
        read("x[1]")
    assert texts("x*/*.txt") == ["a.txt", "b.txt"]


def test_a_pan_folder():
    feed = '<?xml version="1.0" encoding="UTF-8"?>\n<author lang="en"><documents>{}</documents></author>'
    posts = "<document><![CDATA[RT #USER#: a <b>\nday#url#]]></document><document>#hashtag# &amp; more</document>"
    for author in ("u1", "u2"):
        read(f"pan/{author}.xml", feed.format(posts))
    Path("pan/truth.txt").write_text("u2:::0\r\nu1:::1\r\n")
    first, second = read("pan")
    assert (first.source_id, first.label, second.label, first.meta) == ("u1", "1", "0", {"lang": "en"})
    assert first.text == "RT #USER#: a <b> day#url#\n#hashtag# & more"
    assert [word.form for word in first.words if "#" in word.form] == ["#USER#", "#url#", "#hashtag#"]
    Path("pan/truth.txt").write_text("u2:::0\n")
    with pytest.raises(AttnwhError, match="no line for this author"):
        read("pan")
