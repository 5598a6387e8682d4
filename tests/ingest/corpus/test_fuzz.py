"""Whatever a file holds, only attnwh's own error may come out of its parsers."""

from contextlib import suppress
from pathlib import Path

import pytest
from corpora import CSV, FILES, FRENCH, read, squad
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attnwh import AttnwhError
from attnwh.analysis.probes.mentions import mentions
from attnwh.analysis.probes.parsing import embeddings
from attnwh.ingest.extract.labels import map_labels
from attnwh.ingest.model import masks
from attnwh.schema.heads import parse_heads, parse_layers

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
}
PIECES = st.binary(max_size=3) | st.sampled_from(
    [s.encode() for s in [*'\t\n\r"[]{},:#-_ 0\0é', "null", "1e999", "[]", "{}", "-1"]]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), min_size=1, max_size=3)
OPTIONS = st.sampled_from([{}, {}, {"window": 2}, {"unit": "sentence"}, {"pair": True}, {"unit": "document"}])
fuzzing = settings(max_examples=120, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize("name", SEEDS)
@fuzzing
@given(edits=EDITS, options=OPTIONS)
def test_a_damaged_corpus_is_read_or_refused(name, edits, options):
    content = bytearray(SEEDS[name] if isinstance(SEEDS[name], bytes) else SEEDS[name].encode())
    for where, length, piece in edits:
        content[int(where * len(content)) : int(where * len(content)) + length] = piece
    with suppress(AttnwhError):
        for record in read(name, bytes(content), **options):
            assert record.skip or all(0 <= word.start < word.end <= len(record.text) for word in record.words)


@fuzzing
@given(st.text('0123456789-,=() ab[]/"{}:\n²', max_size=14))
def test_the_small_parsers(text):
    Path("f").write_text(f'{{"removed": ["{text}"]}}\nb {text}', encoding="utf-8")
    Path("m").write_text(f'{{"removed": ["{text}"]}}', encoding="utf-8")
    with suppress(AttnwhError):
        assert all(1 <= layer <= 3 for layer in parse_layers(text, 3))
    with suppress(AttnwhError):
        assert all(1 <= layer <= 3 and 1 <= head <= 4 for layer, head in parse_heads(masks.read(Path("m")), 3, 4))
    with suppress(AttnwhError):
        assert set(map_labels(["a"], ["a", "b"], text).values()) <= {0, 1}
    with suppress(AttnwhError):
        assert all(mention.first <= mention.last for mention in mentions([f"Entity={text}"] * 2))
    with suppress(AttnwhError):
        assert embeddings.from_file(Path("f"), {"a", "b"})
