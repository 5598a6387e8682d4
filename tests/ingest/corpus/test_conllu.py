import gzip
import subprocess
import sys
from pathlib import Path

import corpora
import pytest
from corpora import FRENCH
from helpers import conllu

from attnwh import AttnwhError
from attnwh.ingest.corpus import reading
from attnwh.ingest.corpus.settings import ReadSettings, SelectSettings
from attnwh.ingest.corpus.summary import CorpusSummary


def read(content, name="c.conllu"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(reading.read(ReadSettings(corpus=name), SelectSettings(), CorpusSummary("")))


def test_ranges_empty_nodes_and_comments():
    first, second = read(FRENCH)
    assert (first.source_id, first.doc, first.text, first.label) == ("s1", "d1", "L'été  du café", "yes")
    assert first.meta == {"meta::genre": "news", "comment": "a free remark"}
    assert (second.source_id, second.doc, second.text, second.label) == (None, "d1", "don't!", None)
    assert second.meta == {"meta::genre": "news"}
    assert [(word.form, word.start, word.end, word.parent) for word in first.words + second.words] == [
        ("L'", 0, 2, 2),
        ("été", 2, 5, 0),
        ("de", 7, 9, 5),
        ("le", 7, 9, 5),
        ("café", 10, 14, 2),
        ("do", 0, 2, 0),
        ("n't", 2, 5, 1),
        ("!", 5, 6, 1),
    ]
    word = first.words[1]
    assert (word.lemma, word.upos, word.xpos, word.feats, word.deprel) == ("été", "NOUN", "N", "Number=Sing", "root")


def test_documents():
    marks = ["", "", "# newdoc id = a\n", "", "# newdoc\n", "# newdoc id = a\n", "# newdoc\n"]
    records = corpora.read("c.conllu", conllu(*(f"{mark}a" for mark in marks)))
    assert [record.doc_number for record in records] == [1, 2, 3, 3, 4, 3, 5]


def test_text_that_disagrees_is_rebuilt_and_kept(capfd):
    (record,) = read(conllu("# text = a b c\na b"))
    assert (record.text, record.meta) == ("a b", {"text": "a b c"})
    assert "disagrees" in capfd.readouterr().err


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n\n", "\n \n\n").strip().encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_however_it_was_saved(save):
    assert [record.dump() for record in read(save(FRENCH))] == [record.dump() for record in read(FRENCH)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\tété\tété\t", "2\tété\t", "line 8: expected 10"),
        ("2\tété", "x\tété", "line 8: 'x' is not an ID"),
        ("2\tété", "3\tété", "line 8: found ID 3, but expected word 2"),
        ("2\tété", "2\t", "line 8: FORM is empty"),
        ("\t2\tnmod", "\t9\tnmod", "line 13: HEAD is 9"),
        ("\t2\tnmod", "\t-1\tnmod", "line 13: HEAD is '-1'"),
        ("\t2\tnmod", "\t4\tnmod", "line 11: .* circle"),
        ("3-4", "3-9", "line 1: a range runs past"),
        ("\n\n1-2", "\n1-2", "line 14: .*blank line"),
        ("3-4", "# x\n3-4", "line 10: a comment"),
    ],
)
def test_malformed_lines_are_named(old, new, message):
    with pytest.raises(AttnwhError, match=f"c.conllu, {message}"):
        read(FRENCH.replace(old, new))


def test_the_demo_corpus_is_valid_ud():
    validator = Path(sys.executable).with_name("udvalidate")
    result = subprocess.run([validator, "--lang", "en", reading.DEMO], capture_output=True, text=True)
    assert "*** PASSED ***" in result.stderr + result.stdout
