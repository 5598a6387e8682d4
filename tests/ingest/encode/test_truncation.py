"""Inputs that are longer than the model."""

from pathlib import Path

import pytest
from helpers import conllu, tuples, value


def test_positions_have_a_limit_of_their_own(warehouse, tiny):
    """A run of emoji is one unknown token, and a word for each."""
    corpus = ["😀" * 62, "😀" * 63, "a b " + "😀" * 50 + " c " + "😀" * 50, "😀" * 1000]
    options = {"model": tiny("bert"), "corpus": corpus, "annotator": "none", "max_tokens": 16, "precision": "float32"}
    estimate, done = (warehouse.ingest(**options, dry_run=dry) for dry in (True, False))
    assert tuples(warehouse, "SELECT seq, length, len(token_ids) FROM sequences") == [(0, 64, 3)]
    assert done.first_reason.startswith("too long: 65 positions, over 64")
    assert estimate.bytes == pytest.approx(12 * 64 * (64 * 3.5 + 17), rel=0.05)
    warehouse.ingest(**options, too_long="truncate", replace=True)
    kept = tuples(warehouse, "SELECT seq, length, truncated FROM sequences ORDER BY seq")
    assert kept == [(0, 64, False), (1, 64, True), (2, 55, True), (3, 64, True)]
    assert warehouse.verify().runs == 1


def test_what_is_generated_counts_towards_the_limit(cli, tiny):
    command = ("ingest", "--model", tiny("gpt2"), "--limit", 1, "--generate")
    assert "--generate 200 leaves no room for a text among 128 tokens" in cli(*command, 200).err
    assert "tokens and 120 to generate, over 128" in cli(*command, 120).err


def test_a_long_context_is_skipped_or_cut_around_its_facts(cli, warehouse, tiny):
    lines = [f"{n} {letter} {letter}." for n, letter in enumerate("abcdefghi", 1)]
    Path("story.txt").write_text("\n".join([*lines, "10 x?\tb\t2 8", "1 a a.", "2 x?\ta\t1\n"]))
    command = ("ingest", "--model", tiny("bert"), "--corpus", "story.txt", "--annotator", "none", "--max-tokens", 16)
    assert "1 of the inputs are too long. --too-long truncate keeps" in cli(*command).out
    assert tuples(warehouse, "SELECT seq, truncated FROM sequences") == [(1, False)]
    result = cli(*command, "--too-long", "truncate", "--limit", 1, "--replace")
    assert "no question-answering head" in result.err
    query = """SELECT string_agg(form, '' ORDER BY idx) FILTER (idx >= 0), count(word), bool_and(truncated)
        FROM words, sequences"""
    assert tuples(warehouse, query) == [("[CLS]x?[SEP].bb.c.hh.i[SEP]", 29, True)]


def test_truncation_is_recorded_and_keeps_every_word(cli, warehouse, tiny, tmp_path):
    (tmp_path / "c.conllu").write_text(conllu("a/4/x b/1/x c/0/root d/3/x", "a"))
    result = cli("ingest", "--model", tiny("bert"), "--corpus", "c.conllu", "--too-long", "truncate", "--max-tokens", 5)
    assert "1 truncated" in result.out
    assert tuples(warehouse, "SELECT length, truncated FROM sequences ORDER BY seq") == [(5, True), (3, False)]
    query = "SELECT idx, tokens, parent, parent_word FROM words WHERE seq = 0 AND word > 0 ORDER BY word"
    assert tuples(warehouse, query) == [(1, 1, None, 4), (2, 1, 1, 1), (3, 1, None, 0), (None, 0, 3, 3)]
    assert value(warehouse, "SELECT DISTINCT n FROM dependency_probe WHERE relation = 'all'") == 1


def test_a_pair_is_truncated_from_its_longer_segment(warehouse, tiny, tmp_path):
    (tmp_path / "c.txt").write_text("a b\nc d e f g h\na b c d e f\ng\n")
    warehouse.ingest(tiny("bert"), corpus="c.txt", pair=True, annotator="none", too_long="truncate", max_tokens=8)
    query = "SELECT string_agg(form, '' ORDER BY idx) FROM words WHERE idx >= 0 GROUP BY seq ORDER BY seq"
    assert tuples(warehouse, query) == [("[CLS]ab[SEP]cde[SEP]",), ("[CLS]abcd[SEP]g[SEP]",)]


def test_robertas_limit_allows_for_its_position_offset(warehouse, tiny, tmp_path):
    (tmp_path / "c.txt").write_text("x" * 126 + "\n" + "x" * 127)
    assert warehouse.ingest(tiny("roberta"), corpus="c.txt", annotator="none").skipped == 1
