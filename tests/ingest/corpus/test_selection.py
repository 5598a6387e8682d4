"""Cutting, joining, pairing and sampling the sequences."""

import json
from collections import Counter

import pytest
from corpora import read, texts
from helpers import conllu


def test_the_pieces_of_a_text_are_one_document_and_rows_join_into_one():
    first, second, third = read("c.txt", "1 Good film. Loved it.\n0 Dull.\n", unit="sentence")
    assert first.doc == second.doc != third.doc
    assert texts("c.csv", "text,story\na,1\nb,1\nc,2\n", unit="document", doc_column="story") == ["a b", "c"]


PROSE = "One two. Three four\nfive six.\n\n\nSeven eight nine.\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["One two. Three four", "five six.", "Seven eight nine."]),
        ({"unit": "paragraph"}, ["One two. Three four\nfive six.", "Seven eight nine."]),
        ({"unit": "sentence"}, ["One two.", "Three four\nfive six.", "Seven eight nine."]),
        ({"unit": "document"}, ["One two. Three four\nfive six. Seven eight nine."]),
        ({"window": 4}, ["One two. Three", "four", "five six.", "Seven eight nine."]),
        ({"unit": "document", "window": 4, "keep": r"\S+"}, ["One two. Three four", "five six. Seven eight", "nine."]),
        ({"unit": "sentence", "pair": True}, ["One two. Three four\nfive six."]),
        ({"min_words": 4, "max_words": 4}, ["Seven eight nine."]),
    ],
)
def test_units(options, expected):
    assert texts("c.txt", PROSE, **options) == expected
    if "unit" in options and options["unit"] != "document":
        assert texts("c.jsonl", json.dumps({"text": PROSE}), **options) == expected


def test_what_is_left_out_keeps_its_number_and_reason():
    reasons = [record.skip for record in read("c.txt", "a\nb\nc d\ne f\ng\n", pair=True, min_words=3)]
    assert reasons == ["2 words, under --min-words", None, "--pair: no neighbouring unit of its document is left"]


def test_a_sample_is_seeded_ordered_and_even():
    content = "\n".join(f"w{n}" for n in range(10))
    samples = [texts("c.txt", content, sample=3, seed=seed) for seed in range(300)]
    assert samples[7] == texts("c.txt", sample=3, seed=7)
    assert all(sample == sorted(set(sample)) and len(sample) == 3 for sample in samples)
    assert all(65 < count < 115 for count in Counter(word for sample in samples for word in sample).values())


def test_treebank_windows_and_pairs_renumber_parents():
    content = conllu("# newdoc id = d\na/2/x b/0/root", "c/3/x d/3/x e/0/root", "# newdoc id = e\nf/0/root")

    def parents(**options):
        return [[(w.form, w.sentence, w.parent) for w in r.words] for r in read("c.conllu", content, **options)]

    assert parents(window=3) == [[("a", 0, 2), ("b", 0, 0), ("c", 1, None)], [("d", 0, 2), ("e", 0, 0)], [("f", 0, 0)]]
    assert parents(pair=True)[0] == [("a", 0, 2), ("b", 0, 0), ("c", 1, 5), ("d", 1, 5), ("e", 1, 0)]
    assert read("c.conllu", pair=True)[1].skip
