"""Coreference, worked on paper."""

from pathlib import Path

import pytest
from helpers import assert_rows, tuples
from reference import mean

from attnwh import AttnwhError
from attnwh.analysis.probes.mentions import Mention, mentions


def test_mentions_nest_and_may_be_cut():
    miscs = [
        "Entity=9)(1-person",
        "X=y|Entity=(2-place)(1-a",
        "Entity=1)1)|Z=1",
        None,
        "Entity=(e3[1/2]-x)(e3[2/2]-x)(4-open",
    ]
    assert mentions(miscs) == [Mention("1", 0, 2), Mention("1", 1, 2), Mention("2", 1, 1), Mention("e3", 4, 4)]


def test_coref_worked_on_paper(reused, tiny):
    sentences = [
        [("The", "DET", 2, "(1-a"), ("dog", "NOUN", 3, "1)"), ("saw", "VERB", 0, ""), ("Rome", "PROPN", 3, "(2-p)")],
        [("It", "PRON", 2, "(1-a)"), ("left", "VERB", 0, ""), ("the", "DET", 4, "(3-a"), ("dog", "NOUN", 2, "3)")],
        [("Rome", "PROPN", 2, "(2-p)"), ("fed", "VERB", 0, ""), ("it", "PRON", 2, "(3-a)")],
    ]
    row = "{}\t{}\t_\t{}\t_\t_\t{}\tdep\t_\tEntity={}\n"
    Path("c.conllu").write_text("\n".join("".join(row.format(n, *w) for n, w in enumerate(s, 1)) for s in sentences))
    reused.ingest(tiny("bert"), corpus="c.conllu", window=20)
    reused.analyze.coref("bert")
    anaphors = [(5, "pronoun", [2], 4, 4), (9, "proper", [4], 8, 4), (11, "pronoun", [8], 9, 5)]
    assert tuples(reused, "SELECT * EXCLUDE (run, seq) FROM anaphors ORDER BY idx") == anaphors
    top = {row[:3]: row[3] for row in tuples(reused, "SELECT layer, head, idx, top_word FROM focus")}
    expected = {
        (layer, head, name): (len(own), mean(top[layer, head, a[0]] in a[2] for a in own), 0, matched)
        for layer, head, _ in top
        for name, own, matched in (
            ("all", anaphors, 1 / 3),
            ("pronoun", anaphors[::2], 0),
            ("proper", anaphors[1:2], 1),
        )
    }
    assert any(row[1] for row in expected.values())
    assert_rows(reused, "SELECT * EXCLUDE (run, stderr, df, ci_low, ci_high) FROM head_coref", expected, 3)
    reused.ingest(tiny("bert"), limit=3, run="plain")
    with pytest.raises(AttnwhError, match="Entity="):
        reused.analyze.coref("plain")
