"""Files that could be taken for something else: each is read rightly, or refused with the flag that settles it."""

import gzip
import io
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pytest
from corpora import jsonl, parquet, read, texts
from helpers import conllu, data

from attnwh import AttnwhError

ASKED, ANSWERED = {"role": "user", "content": "Is it far?"}, {"role": "assistant", "content": "Two miles."}
CHAT = [("user", "Is it far?"), ("assistant", "Two miles.")]
TURNS = [{"from": "human", "value": "Is it far?"}, {"from": "gpt", "value": "Two miles."}]


def turns(record):
    return [(role, record.text[start:end]) for role, (start, end) in zip(record.roles, record.parts, strict=True)]


def spans(record, name):
    return [(record.text[span.start : span.end], span.label) for span in record.spans if span.name == name]


@pytest.mark.parametrize(
    ("content", "lookalike"),
    [
        ("s1\ts2\tgold\nA man sings.\tHe is loud.\tneutral\n", "columns.*--input-format csv"),
        ("ham\tsee you at six\nspam\twin a prize now\n", "columns.*--no-header"),
        ('a,the soup was cold,1\nb,it was fine,0\nc,"no, never",1\n', "columns"),
        ("1\tA man sings.\tx\n0\tHe is loud.\ty\n1\tNo.\tz\n", "columns"),
        ("das Haus ||| the house ||| 1\nein Hund ||| a dog ||| 2\nja ||| yes ||| 1\n", "columns"),
        ("The DET\nsoup NOUN\n. PUNCT\n\nIt PRON\n", "columns"),
        ("the 0.41 0.24 -0.41 0.12\nof 0.70 0.57 -0.47 1e-3\n", "columns"),
        ("The/DT soup/NN was/VBD cold/JJ ./.\nIt_PRP dragged_VBD ._.\n", "words with their tags"),
        (
            "1\n00:00:01,000 --> 00:00:02,500\nWho is there?\nNobody.\n\n2\n00:00:03,000 --> 00:00:04,000\nMe.\n",
            "time codes",
        ),
        ("bc/x/1   0   0   The   DT   (NP*   -\nbc/x/1   0   1   end   NN   *)   -\n", "columns"),
        ("The det\nend noun\n. punct\n\nGo verb\n. punct\n", "columns"),
        ("The\nend\n.\n\nGo\n.\n", "columns"),
        ("L1 +++$+++ u0 +++$+++ No.\nL2 +++$+++ u2 +++$+++ Why, then?\nL3 +++$+++ u0 +++$+++ So.\n", "columns"),
        ("0,很好的书\n1,不好,真的\n0,还行\n", "columns"),
        ("迈向/v 希望/n\n新年/t 讲话/n\n", "words with their tags"),
        ("( ( The cat ) ( sat . ) )\n( It ( ran . ) )\n", "trees"),
        ("((The cat) (sat .))\n", "trees"),
        ("Profits rose .@positive\nSales fell .@negative\n", "texts with labels"),
        ("WEBVTT\n\n00:01.000 --> 00:04.000\nWho is there?\n", "time codes"),
        ('<?xml version="1.0"?>\n<doc>\n<s id="1">It rains.</s>\n</doc>\n', "markup"),
        ("<!DOCTYPE html>\n<html>\n<p>It rains.</p>\nand more\n</html>\n", "markup"),
        ("{'text': 'It rains.'}\n{'text': 'It pours.'}\n", "JSON.*--input-format json"),
        ("# ::snt The boy wants it\n(w / want-01\n  :ARG0 (b / boy)\n  :ARG1 (i / it))\n", "trees"),
    ],
    ids=lambda value: value[:16],
)
def test_plain_text_is_not_the_answer_to_an_unknown_file(content, lookalike):
    with pytest.raises(AttnwhError, match=f"lines look like {lookalike}.*--input-format text"):
        read("c.txt", content)
    assert texts("c.txt", input_format="text") == [line.strip() for line in content.splitlines() if line]


@pytest.mark.parametrize(
    "content",
    [
        "#blessed so good #food\n@ann see https://a.example/x,y|z #no\n#tbt\n",
        "[Applause] Thank you.\n(He leaves.)\n[1] See above (twice).\n(a) first (b) second\n{sic} they said\n",
        "It cost 1,200 in all, or more.\nSome 3,000 came; few left.\nAbout 12,500, they say.\nAnd 4,100 more.\n",
        "I <3 this\n<unk> rose to N <unk>\n<b>Never</b> again, she said\n",
        "我们去了，他们没去。\n好，走吧。\n是的，很好。\n",
        "很好的书,值得一看。\n不错,推荐\n太差了,退货\n",
        "Es liegt bei 2,5 Prozent.\nLet f(x,y) be so.\nSome 102 @,@ 779 came .\n",
        "Markets fall | The Post\nRain is due | The Post\nA dog wins | The Post\n",
        "TURN ON THE LIGHTS\nMAN BITES DOG\nRoom 101\n7 3 9 1 7 3 9 1\n",
        "<s>[INST] Hi [/INST] Hello </s>\n<s> The cat sat . </s>\n",
        "At 10:30 we left.\n10:45 was too late.\nand/or so he/she said\n",
        "Thanks .\nOK\nSee you .\nChapter 1\nWell , no .\n",
        "\tAn indented paragraph.\n\tAnd another one.\n",
    ],
    ids=lambda value: value[:12],
)
def test_prose_is_still_prose(content):
    assert texts("c.txt", content) == [line.strip() for line in content.splitlines()]


def test_lesser_doubt_is_a_warning(capfd):
    assert len(texts("c.txt", "It rains.\nname\tage\nIt pours.\n")) == 3
    assert "Warning: c.txt is read as text, but 1 of the first 3 lines look like columns" in capfd.readouterr().err
    read(data("wikipedia-paragraphs/xquad-en-contexts.txt"), limit=1)
    assert "Warning" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"conversations": TURNS}, {}),
        ({"dialogue": [ASKED, ANSWERED], "id": 3}, {}),
        ({"prompt": "Is it far?", "chosen": TURNS, "rejected": [ASKED]}, {"text_column": "chosen"}),
        ({"prompt": [ASKED], "completion": [ANSWERED]}, {"text_column": "prompt", "pair_column": "completion"}),
        ({"messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in (ASKED, ANSWERED)]}, {}),
        ({"messages": [ASKED], "response": "Two miles."}, {"pair_column": "response"}),
        ({"conversations": TURNS[:1], "chosen": TURNS[1], "system": "gpt-4.1"}, {"pair_column": "chosen"}),
        ({"messages": json.dumps([ASKED, ANSWERED])}, {}),
        ({"instruction": "Is it far?", "input": "", "output": "Two miles."}, {}),
    ],
)
def test_chats_of_every_shape(row, options):
    for name, content in {
        "one.json": json.dumps(row),
        "two.json": json.dumps([row] * 2),
        "c.parquet": parquet([row]),
    }.items():
        assert turns(read(name, content, **options)[0]) == CHAT


def test_what_goes_to_meta_unread_is_pointed_to(capfd):
    row = {"messages": [ASKED], "response": "It is two miles or so.", "system_prompt": "请简短回答。"}
    assert turns(read(jsonl("c.jsonl", row))[0]) == [("system", "请简短回答。"), CHAT[0]]
    assert "does not get the text in 'response', which goes to `meta`" in capfd.readouterr().err
    assert texts(jsonl("c.jsonl", {"title": "a b c d", "body": "很好的书" * 9})) == ["很好的书" * 9]


def test_a_system_prompt_an_input_and_an_image():
    (record,) = read(jsonl("c.jsonl", {"system": "Be brief.", "conversations": TURNS}))
    assert (turns(record), record.meta) == ([("system", "Be brief."), *CHAT], {})
    (record,) = read(
        jsonl("c.jsonl", {"instruction": "Shorten.", "input": "So long", "output": "So", "history": [["a", "b"]]})
    )
    assert turns(record) == [("user", "a"), ("assistant", "b"), ("user", "Shorten.\n\nSo long"), ("assistant", "So")]
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": "x"}, {"type": "text", "text": "What?"}]}
    records = read(jsonl("c.jsonl", {"messages": [picture]}, {"messages": [ASKED]}))
    assert [record.skip for record in records] == ["a message has a part that is not text: image_url", None]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"prompt": "Is it far from here?", "chosen": TURNS, "rejected": TURNS},
            "'chosen' and 'rejected'.*--text-column chosen",
        ),
        ({"text": "A title", "dialogue": TURNS}, "lists of messages in 'dialogue'"),
        (
            {"question": "who won the race", "ctxs": [{"text": "The race was won by a hare, they say."}]},
            "most of the words are in 'ctxs'",
        ),
        ({"messages": [{"role": "user", "text": "Why is it so?"}]}, "each with a `role` and a `content`"),
        ({"tokens": ["EU", "rejects", "a", "call", "to", "arms"], "source": "a news wire"}, "words are in 'tokens'"),
        ({"messages": str([ASKED])}, "write it as JSON"),
        ({"messages": [ANSWERED | {"tool_calls": "tide"}]}, "not in OpenAI's format"),
    ],
)
def test_a_rows_obvious_content_is_not_left_in_meta(row, message):
    with pytest.raises(AttnwhError, match=message):
        read(jsonl("c.jsonl", row))


@pytest.mark.parametrize(
    "tags",
    ["I-PER I-ORG I-ORG B-ORG O", "B-PER B-ORG I-ORG B-ORG O", "S-PER B-ORG E-ORG S-ORG O"],
    ids=["iob1", "iob2", "bioes"],
)
@pytest.mark.parametrize("line", ["{0} NNP B-NP {1}", "{0}\t{1}", "{1}\t{0}", "{2}\t{0}\tlemma\tNNP\t{1}"])
def test_entities_in_columns(tags, line):
    rows = "\r\n".join(
        line.format(*pair) for pair in zip(["Ann", "Red", "Cross", "#UN", "#"], tags.split(), range(5), strict=True)
    )
    first, second = read("c.txt", f"-DOCSTART- -X- -X- O\n\n{rows}\n\n-DOCSTART- -X- -X- O\n\n{rows}")
    assert (first.text, first.doc != second.doc) == ("Ann Red Cross #UN #", True)
    assert spans(second, "entity") == [("Ann", "PER"), ("Red Cross", "ORG"), ("#UN", "ORG")]
    assert first.words[0].xpos == ("NNP" if "NNP" in line else None)


def test_conllu_plus_and_withheld_words():
    (record,) = read("c.txt", "# global.columns = ID FORM HEAD MWE MISC\n1\tGo\t0\t1:V\tSpaceAfter=No\n2\t!\t1\t_\t_\n")
    assert (record.text, [(w.parent, w.misc) for w in record.words]) == (
        "Go!",
        [(0, "SpaceAfter=No|MWE=1:V"), (1, None)],
    )
    withheld = conllu("_/2/nsubj _/0/root").replace("\tX\t", "\tNOUN\t")
    with pytest.raises(AttnwhError, match="ships without its words"):
        read("c.conllu", withheld * 2)
    assert texts("c.conllu", withheld + conllu("_ _", "Go")) == ["_ _", "Go"]


def test_trees():
    rated = read("c.txt", "(4 Superb)\n(1 (2 8\xa01\\/2) (1 (2 -LRB-) (1 dull)))\n")
    assert [(r.text, r.label, r.words[0].xpos) for r in rated] == [
        ("Superb", "4", None),
        ("8\xa01/2 ( dull", "1", None),
    ]
    (record,) = read("c.txt", "( (S\n    (NP-SBJ (-NONE- *) )\n    (VP (VB Go)\n (RB home) ) (. .) ))\n")
    assert (record.label, [(w.form, w.xpos) for w in record.words]) == (
        None,
        [("Go", "VB"), ("home", "RB"), (".", ".")],
    )
    with pytest.raises(AttnwhError, match="line 2: the tree is never closed"):
        read("c.txt", "(S (A b) (C d))\n(S (A b)\n")


@pytest.mark.parametrize("name", ["c.tsv", "c.txt"])
def test_a_table_without_a_header(name):
    content = "x1\t1\t\tThe pot boiled, at last.\nx1\t0\t*\tPot the boiled.\n"
    with pytest.raises(AttnwhError, match="--no-header" + " --text-column 4" * (name == "c.tsv")):
        read(name, content)
    records = read(name, no_header=True, text_column=4, label_column=2)
    assert [(r.text, r.label, r.meta["3"]) for r in records] == [
        ("The pot boiled, at last.", "1", None),
        ("Pot the boiled.", "0", "*"),
    ]


def test_a_first_row_is_not_lost_to_the_header_nor_a_title_taken_for_it():
    with pytest.raises(AttnwhError, match="--no-header --text-column 2"):
        read("c.csv", "ham,Ok then\nspam,win a prize right now\nham,see you at six\n")
    with pytest.raises(AttnwhError, match="line 3: this or line 1 could be the header"):
        read("c.csv", "Shops, May\n\nopinion,stars\nIt was shut all day.,1\n")
    assert texts("c.csv", text_column="opinion") == ["It was shut all day."]
    for column in ("text", "sentence"):
        assert texts("c.csv", f"Shops, May\n\n{column},label\nIt was shut.,neg\n,\n") == ["It was shut."]


def test_a_data_sets_files_and_folders_keep_the_names_of_classes():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), mood=datasets.ClassLabel(names=["sad", "glad"]))
    rows = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "mood": [1, 0, -1]}, features)
    rows.to_parquet("c.parquet")
    rows.save_to_disk("saved", num_shards=2)
    datasets.load_from_disk("saved").map(lambda row: row)  # which leaves a cache file there
    pyarrow.feather.write_feather(pa.Table.from_batches(rows.data.to_batches()), "c.feather")
    for corpus in ("c.parquet", "saved", "c.feather"):
        found = [(r.text, r.label, r.label_name, r.doc) for r in read(corpus, label_column="mood")]
        assert found == [("a", "1", "glad", None), ("b", "0", "sad", None), ("c", "-1", None, None)]
    datasets.DatasetDict(train=rows, test=rows).save_to_disk("both")
    with pytest.raises(AttnwhError, match="Give --corpus one: both/test, both/train"):
        read("both")


def test_squad_as_rows_and_without_an_answer():
    context = "It rains. The mill was built in 1874."
    answers = [[{"text": "1874", "answer_start": 32}], []]
    qas = [{"id": f"q{n}", "question": "When?", "answers": given} for n, given in enumerate(answers)]
    nested = read("c.json", json.dumps({"data": [{"title": "Mill", "paragraphs": [{"context": context, "qas": qas}]}]}))
    assert [(r.skip, r.unanswerable, spans(r, "answer")) for r in nested] == [
        (None, False, [("1874", None)]),
        (None, True, []),
    ]
    lists = [{key: [answer[key] for answer in given] for key in ("text", "answer_start")} for given in answers]
    rows = [qa | {"title": "Mill", "context": context, "answers": own} for qa, own in zip(qas, lists, strict=True)]
    for flat in (
        read(jsonl("c.jsonl", *rows)),
        read("c.jsonl", input_format="squad"),
        read("c.parquet", parquet(rows)),
    ):
        assert [record.dump() for record in flat] == [record.dump() for record in nested]


def test_pan_2018(capfd):
    Path("en").mkdir()
    read("en/text/u1.xml", '<author lang="en"><documents><document>Hi</document></documents></author>')
    assert "have no labels" in capfd.readouterr().err
    Path("en/en.txt").write_text("u1:::female\n")
    Path("en/u1.0.jpeg").write_bytes(b"\xff\xd8\0")
    assert [record.label for corpus in ("en", "en/text") for record in read(corpus)] == ["female"] * 2


ARTICLE = json.dumps({"paragraphs": [{"context": "a b " * 99, "qas": [{"question": "a", "answers": []}]}]})
LARGE = {  # each is damaged after 12 MB
    "c.txt.gz": lambda: gzip.compress(b"".join(b"line %d of it\n" % n for n in range(800_000)), 1)[:-99],
    "c.tsv": lambda: b"text\tlabel\n" + b"some words\t1\n" * 999_000 + b'"a\nb"\n\xff',
    "c.json": lambda: ('{"data": [\n' + f"{ARTICLE},\n" * 25_000 + "oops").encode(),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_limit_does_not_read_to_the_end(name):
    assert len(read(name, LARGE[name](), limit=3)) == 3


def test_a_limit_ends_an_endless_pipe(monkeypatch):
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            size = min(len(buffer), len(line := b"one more line\n"))
            self.given += size
            assert self.given < 20_000_000
            buffer[:size] = line[:size]
            return size

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless(), 1 << 20)))
    assert texts("-", limit=2) == ["one more line"] * 2


def test_a_system_prompt_is_sent_however_its_field_is_spelt():
    (record,) = read([{"System Prompt": "Be brief now.", "messages": [ASKED, ANSWERED]}])
    assert turns(record) == [("system", "Be brief now."), *CHAT]


def test_a_files_format_says_nothing_of_the_next():
    Path("a.txt").write_text("it is ||| c'est\n")
    Path("b.jsonl").write_text('{"text": "Two miles."}\n')
    first, second = read([Path("a.txt"), Path("b.jsonl")])
    assert (first.is_pair, second.text, second.keep) == (True, "Two miles.", [])


def test_bytes_in_memory_are_text_or_refused():
    assert texts(pa.table({"text": ["é so".encode()]})) == ["é so"]
    with pytest.raises(AttnwhError, match="not UTF-8"):
        texts([{"text": b"\xff"}])
