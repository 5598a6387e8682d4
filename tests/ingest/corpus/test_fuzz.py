"""A damaged file is read into sound records or refused by attnwh's own error, and each of the two does happen."""

import json
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import tiny_media
from corpora import CONTEXT, CSV, FILES, FRENCH, ROWS, arrow, read, squad, texts
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attnwh import AttnwhError
from attnwh.analysis.probes.mentions import mentions
from attnwh.analysis.probes.parsing import embeddings
from attnwh.ingest.extract.outputs.labels import map_labels
from attnwh.models import masks
from attnwh.schema.heads import parse_heads, parse_layers
from attnwh.support.media import Reads

SEEDS = {
    "c.conllu": FRENCH,
    "c.csv": CSV,
    "c.tsv": FILES["utf16.txt"],
    "c.json": FILES["pandas.json"],
    "c.jsonl": '{"text": "a b", "spans": [{"name": "x", "start": 0, "end": 1}]}\n{"text": "c", "spans": [[0, 1, "y"]]}',
    "chat.jsonl": '{"messages": [{"role": "user", "content": "a b"}]}',
    "c.parquet": FILES["rows.parquet"],
    "c.xlsx": FILES["book.xlsx"],
    "c.gz": FILES["packed.tsv.gz"],
    "c.xml": "<author class='1'><documents><document>a #url#</document></documents></author>",
    "c.iob2": "# text = a b\n1\ta\tB-X\n2\tb\tI-X\n",
    "squad": squad(("Why?", "sea", 4)),
    "hotpot": '[{"supporting_facts": [["T", 0]], "context": [["T", ["a b."]]], "question": "c?", "answer": "b"}]',
    "babi": "1 It rains.\n2 Why?\trains\t1\n",
    "semeval": '1\t"<e1>a</e1> <e2>b</e2>"\nOther\nComment:\n',
    "wiki": '<doc id="1" url="u" title="T">\nT\n\na b\nc\n</doc>\n',
    "labelled": "1 a\n0 b\n1 c\n",
    "trees": "(S (A a) (B b))\n",
    "entities": "a NN B-X\nb NN I-X\n",
    "plus": "# global.columns = ID FORM X\n1\ta\t*\n2\tb\t_\n",
    "calls.jsonl": '{"messages": [{"role": "x", "content": [{"text": "a"}], "tool_calls": [{"name": "b"}]}]}',
    "alpaca.json": '[{"instruction": "a", "output": "b", "history": [["c", "d"]]}]',
    "flat.jsonl": '{"question": "a", "context": "b", "answers": {"text": ["b"], "answer_start": [0]}}',
    "parallel": "a ||| b\nc d ||| e\n",
    "translation.jsonl": '{"translation": {"fr": "b", "en": "a"}}',
    "c.arrow": arrow(ROWS),
}
TEXTS = {  # of the seeds that are not ROWS
    "c.conllu": ["L'été  du café", "don't!"],
    "c.jsonl": ["a b", "c"],
    "c.xml": ["a #url#"],
    "squad": [f"Why? {CONTEXT}"],
    "hotpot": ["c? a b."],
    "babi": ["Why? It rains."],
    "wiki": ["a b", "c"],
    "labelled": ["a", "b", "c"],
    **{name: ["a b"] for name in ("chat.jsonl", "c.iob2", "semeval", "trees", "entities", "plus", "flat.jsonl")},
    "parallel": ["a b", "c d e"],
    "translation.jsonl": ["a b"],
    "calls.jsonl": ["a\nb"],
    "alpaca.json": ["c\n\nd\n\na\n\nb"],
}
PIECES = st.binary(max_size=3) | st.sampled_from(
    [s.encode() for s in [*'\t\n\r"[]{},:#-_ 0\0é', "null", "1e999", "[]", "{}", "-1"]]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=3)
OPTIONS = st.sampled_from([{}, {}, {"window": 2}, {"unit": "sentence"}, {"pair": True}, {"unit": "document"}])


def damaged(seed, edits):
    content = bytearray(seed)
    for where, length, piece in edits:
        content[int(where * len(content)) : int(where * len(content)) + length] = piece
    return bytes(content)


def read_or_refuse(check, strategy):
    """How often `check` returned and how often it raised our error, over a strategy's examples."""
    outcomes = Counter()

    @settings(max_examples=120, suppress_health_check=list(HealthCheck))
    @given(strategy)
    def attempt(example):
        try:
            check(example)
            outcomes["read"] += 1
        except AttnwhError:
            outcomes["refused"] += 1

    attempt()
    return outcomes


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_corpus_is_read_or_refused(name):
    seed = SEEDS[name] if isinstance(SEEDS[name], bytes) else SEEDS[name].encode()
    assert texts(name, seed) == TEXTS.get(name, [row["text"] for row in ROWS])

    def check(example):
        edits, options = example
        for record in (record for record in read(name, damaged(seed, edits), **options) if not record.skip):
            assert record.words
            assert all(0 <= part.start < part.end <= len(record.text) for part in record.words)
            assert all(0 <= span.start <= span.end <= len(record.text) for span in record.spans)

    outcomes = read_or_refuse(check, st.tuples(EDITS, OPTIONS))
    assert min(outcomes["read"], outcomes["refused"]) > 0, outcomes


@pytest.mark.parametrize(
    ("name", "corpus"),
    [("coco.json",) * 2, ("boxes.jsonl",) * 2, ("a.png",) * 2, ("a.jpg",) * 2, ("a.wav",) * 2, ("a.TextGrid", "a.wav")],
)
def test_a_damaged_picture_or_sound_is_read_or_refused(name, corpus):
    for picture in ("a.png", "a.jpg"):
        tiny_media.picture(9, 7).save(picture)
    tiny_media.write_sound(Path("a.wav"), 0.01, [(0, 0.005, "so"), (0.005, 0.01, "it")])
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "segmentation": [[1, 2, 4, 2, 4, 6]]}],
        "categories": [{"id": 2, "name": "cat"}],
    }
    Path("coco.json").write_text(json.dumps(coco))
    spans = [{"name": "x", "box": [1, 2, 4, 6]}, {"name": "y", "polygon": [[1, 2], [4, 2], [4, 6]]}]
    Path("boxes.jsonl").write_text(json.dumps({"image": "a.png", "spans": spans}))
    seed, reads = Path(name).read_bytes(), Reads("audio" if corpus == "a.wav" else "image", text=False)

    def check(edits):
        Path(name).write_bytes(damaged(seed, edits))
        for record in read(corpus, model_reads=lambda: reads):
            assert all(file.hash and (file.width or file.seconds) for file in record.files) or record.skip
            assert all(region.box[0] <= region.box[2] for region in record.regions)
            assert all(word.t0 is None or 0 <= word.t0 <= word.t1 for word in record.words or [])

    check([])
    outcomes = read_or_refuse(check, EDITS)
    assert min(outcomes["read"], outcomes["refused"]) > 0, outcomes


def layers(text):
    assert set(parse_layers(text, 3)) <= {1, 2, 3}


def mask(text):
    Path("m").write_text(f'{{"removed": ["{text}"]}}', encoding="utf-8")
    assert set(parse_heads(masks.read(Path("m")), 3, 4)) <= set(product((1, 2, 3), (1, 2, 3, 4)))


def label_map(text):
    assert map_labels(["a"], {}, ["a", "b"], text)["a"] in (0, 1)


def entities(text):
    assert all(0 <= mention.first <= mention.last < 2 for mention in mentions([f"Entity={text}"] * 2))


def vectors(text):
    Path("f").write_text(f"a 1 2\nb {text}", encoding="utf-8")
    assert [len(vector) for vector in embeddings.from_file(Path("f"), {"a", "b"}).values()] == [2, 2]


@pytest.mark.parametrize(
    ("check", "sound"), [(layers, "1-2,3"), (mask, "2-3"), (label_map, "a=b"), (entities, "(1-a)"), (vectors, "3 4")]
)
def test_the_small_parsers(check, sound):
    check(sound)
    noise = st.text('0123456789-,=() ab[]/"{}:\n²', max_size=4)
    outcomes = read_or_refuse(
        check, st.tuples(st.integers(0, 5), noise).map(lambda e: sound[: e[0]] + e[1] + sound[e[0] + 1 :])
    )
    assert min(outcomes["read"], outcomes["refused"]) > 0, outcomes
