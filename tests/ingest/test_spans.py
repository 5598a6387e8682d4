"""Spans, from the corpus or attached later."""

from pathlib import Path

import numpy as np
import pytest
import reference
from corpora import jsonl
from helpers import assert_rows, tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.ingest.corpus.reading import DEMO


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_span_attention(warehouse, tiny, family):
    warehouse.ingest(tiny(family), limit=2, precision="float32")
    s = reference.sentences(tiny(family), DEMO, limit=2)[1]
    where = dict(enumerate(tuples(warehouse, "SELECT char_start, char_end FROM words WHERE seq = 1 ORDER BY idx")))
    rows = [
        {"seq": 1, "name": "x", "start": where[1][0], "end": where[2][1]},
        {"seq": 1, "name": "x", "start": where[2][0], "end": where[2][0] + 1},  # counted once
        {"seq": 1, "name": "x", "start": where[7][0], "end": where[7][1]},
        {"id": "tides-2", "spans": [[where[4][1] - 1, where[5][0] + 1, "y"]]},  # a part of a word takes it in
    ]
    assert warehouse.annotate(family, jsonl("s.jsonl", *rows)).spans == 4
    members = {"x": [1, 2, 7], "y": [4, 5]}
    assert tuples(warehouse, "SELECT name, list(idx ORDER BY idx) FROM span_words GROUP BY name ORDER BY name") == [
        *members.items()
    ]
    expected = {
        (layer, head, src, dst): [m[np.ix_(members[src], members[dst])].sum(1).mean() for m in (a, s.even)]
        for layer, head, [(_, a)] in reference.heads([s])
        for src in members
        for dst in members
    }
    assert_rows(
        warehouse, "SELECT layer, head, src_span, dst_span, attention, uniform FROM span_attention", expected, 4
    )


def test_spans_come_with_the_corpus_follow_windows_and_are_replaced_by_name(warehouse, tiny):
    corpus = jsonl("c.jsonl", {"text": "aa bb cc dd", "spans": [{"name": "own", "text": "bb cc", "label": "L"}]})
    warehouse.ingest(tiny("bert"), corpus=corpus, annotator="none", window=2)
    warehouse.annotate(
        "bert", jsonl("s.jsonl", {"seq": 0, "name": "p", "text": "aa"}, {"seq": 0, "name": "q", "text": "aa"})
    )
    Path("s.csv").write_text("Seq;Name;Start;End\n1;q;3;5\n")
    warehouse.annotate("bert", "s.csv")
    query = """SELECT name, spans.label, text[char_start + 1 : char_end]
        FROM spans JOIN sequences USING (run, seq) ORDER BY ALL"""
    assert tuples(warehouse, query) == [("own", "L", "bb"), ("own", "L", "cc"), ("p", None, "aa"), ("q", None, "dd")]
    with pytest.raises(AttnwhError, match="came with the corpus"):
        warehouse.annotate("bert", jsonl("s.jsonl", {"seq": 0, "name": "own", "text": "aa"}))
    warehouse.ingest(tiny("bert"), limit=1, replace=True)
    assert value(warehouse, "SELECT count(*) FROM spans") == 0


def test_a_pairs_segments_are_spans_until_others_take_their_names(warehouse, tiny):
    def check(run, source):
        """`span_attention` from `second` to `first`, against the edges from some words to the first segment."""
        query = f"""SELECT layer, head, sum(weight) / count(DISTINCT src) FROM edges
            WHERE run = '{run}' AND src_real AND dst_real AND {source} AND dst_segment = 0 GROUP BY ALL"""
        expected = {row[:2]: row[2:] for row in tuples(warehouse, query)}
        query = f"FROM span_attention WHERE run = '{run}' AND src_span = 'second' AND dst_span = 'first'"
        assert_rows(warehouse, f"SELECT layer, head, attention {query}", expected, 2)

    pair, options = {"text": "aa bb", "text_pair": "cc dd ee"}, {"annotator": "none", "precision": "float32"}
    warehouse.ingest(tiny("bert"), corpus=[pair], from_span="second", run="a", **options)
    check("a", "src_segment = 1")
    warehouse.annotate("a", jsonl("s.jsonl", {"seq": 0, "name": "second", "text": "dd"}))
    check("a", "src_form = 'dd'")
    warehouse.ingest(tiny("bert"), corpus=[pair, pair | {"spans": [[0, 2, "first"]]}], run="b", **options)
    assert tuples(warehouse, "SELECT seq, name, char_end FROM spans WHERE run = 'b'") == [(1, "first", 2)]
    with pytest.raises(AttnwhError, match="came with the corpus"):
        warehouse.annotate("b", jsonl("s.jsonl", {"seq": 0, "name": "first", "text": "aa"}))


@pytest.fixture(scope="module")
def one_text(tmp_path_factory, tiny):
    """A warehouse that only refused spans are attached to."""
    with attnwh.open(tmp_path_factory.mktemp("one-text") / "warehouse.duckdb") as opened:
        opened.ingest(
            tiny("bert"), corpus=[{"text": "aa bb aa", "spans": [{"name": "x", "text": "bb"}]}], annotator="none"
        )
        yield opened


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ({"start": 3, "end": 9}, "outside its text of 8"),
        ({"start": -1, "end": 2}, "outside its text"),
        ({"start": 2, "end": 2}, "empty"),
        ({"start": 0.5, "end": 2}, "whole number"),
        ({"start": 0, "end": 2, "text": "bb"}, "covers 'aa'"),
        ({"text": "aa"}, "exactly once"),
        ({"text": "bb", "segment": 1}, "segment 1"),
        ({"text": "bb", "name": None}, "no name"),
    ],
)
def test_a_bad_span_names_its_row(warehouse, one_text, tiny, span, message):
    good, bad = {"name": "x", "text": "bb"}, {"name": "x"} | span
    rows = [{"text": "aa bb aa", "spans": [span]} for span in (good, bad)]
    with pytest.raises(AttnwhError, match=f"c.jsonl, line 2: .*{message}"):
        warehouse.ingest(tiny("bert"), corpus=jsonl("c.jsonl", *rows), annotator="none")
    with pytest.raises(AttnwhError, match=f"s.jsonl, line 2: .*{message}"):
        one_text.annotate("bert", jsonl("s.jsonl", good | {"seq": 0}, bad | {"seq": 0}))
