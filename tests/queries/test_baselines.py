"""Numbers that could mislead: the baseline of a share, and which documents are held out."""

import numpy as np
import pytest
import reference
import tiny as checkpoints
import transformers
from helpers import assert_rows, conllu, tuples, value

from attnwh import AttnwhError
from attnwh.analysis.runs import splits

SHARES = {  # each with its figure
    "token_attention WHERE run = $1": "attention",
    "special_attention WHERE run = $1": "attention",
    "pos_attention WHERE run = $1": "share",
    "span_attention WHERE run = $1": "attention",
    "token_to_token($1, 'le', 'de')": "attention",
    "token_to_token($1, 'do', 'n''t')": "attention",
    "token_to_token($1, 'de', 'de')": "attention",
}
FRENCH = "1-2\tdu" + "\t_" * 8 + "\n" + conllu("de le zyxwv do n't unsplittable")  # words that share tokens


@pytest.mark.parametrize(
    ("family", "options"),
    [("bert", {}), ("gpt2", {}), ("gpt2", {"pool": "first", "from_last": 6}), ("bert", {"level": "token"})],
)
def test_a_model_that_attends_evenly_has_lift_1_everywhere(warehouse, tmp_path, family, options):
    auto = transformers.AutoModelForCausalLM if family == "gpt2" else transformers.AutoModel
    model = auto.from_pretrained(checkpoints.save(family, tmp_path / "even"))
    for name, weight in model.named_parameters():
        if "query" in name or "c_attn" in name:
            weight.data.zero_()
    model.save_pretrained(tmp_path / "even")
    (tmp_path / "c.conllu").write_text("# text = du zyxwv don't unsplittable\n" + FRENCH + conllu("le de qq do n't"))
    warehouse.ingest(tmp_path / "even", corpus="c.conllu", precision="float32", **options)
    (tmp_path / "spans.csv").write_text("seq,name,text\n0,a,zyxwv do\n0,b,du zy\n0,c,unsplittable\n")
    warehouse.annotate("even", "spans.csv")
    for relation, figure in SHARES.items():
        rows = tuples(warehouse, f"SELECT {figure}, uniform FROM {relation}", ["even"])
        assert rows or "level" in options
        assert [found for found, _ in rows] == pytest.approx([uniform for _, uniform in rows], abs=1e-6), relation
    assert value(warehouse, "SELECT max(abs(lift - 1)) FROM pos_attention") < 1e-5
    assert value(warehouse, "SELECT max(tokens) FROM words") > (0 if "level" in options else 4)


def test_a_run_of_release_1_0_gets_the_right_baseline(format_1, warehouse):
    expected = {}
    query = """SELECT run, seq, causal, length, token, position, overlap
        FROM alignments NATURAL JOIN sequences JOIN runs USING (run)"""
    for run, seq, causal, n, tokens, positions, overlaps in tuples(warehouse, query):
        shares = [{} for _ in range(max(tokens) + 1)]
        for token, position, overlap in zip(tokens, positions, overlaps, strict=True):
            shares[token][position] = overlap / sum(o for t, o in zip(tokens, overlaps, strict=True) if t == token)
        seen = np.ones((len(shares),) * 2)
        seen = np.tril(seen) if causal else seen
        even = reference.pool((seen / seen.sum(1, keepdims=True))[None, None], shares, n, causal)[0, 0]
        expected |= {(run, seq, j): [even[:, j].sum()] for j in range(n)}
    assert_rows(warehouse, "SELECT run, seq, idx, uniform_received FROM positions", expected, 3)
    assert max(total for (run, *_), (total,) in expected.items() if run == "bert") > 2


def rows_of(stories, sentences=2):
    return [
        {"doc": f"d{n}", "text": f"{story} {n} part {k}"} for n, story in enumerate(stories) for k in range(sentences)
    ]


def test_a_skipped_document_keeps_its_number(warehouse, tiny):
    rows = rows_of(["short"] * 11)
    rows[2]["text"] = rows[3]["text"] = rows[6]["text"] = "long " * 20
    for run, limit in (("all", None), ("most", 40)):
        warehouse.ingest(tiny("bert"), corpus=rows, annotator="none", run=run, max_tokens=limit)
    numbers = [(f"d{n}", n + 1, 1 if n == 3 else 2) for n in range(11) if n != 1]
    assert tuples(warehouse, "SELECT doc, number, sequences FROM documents WHERE run = 'most' ORDER BY 2") == numbers
    session = warehouse._session
    for run in ("all", "most"):
        assert list(splits.split(session, session.folder.run(run), for_test=True, whole=False).docs) == [8, 9, 18, 19]


def test_leakage_is_found_by_content_and_not_by_name(warehouse, tiny, tmp_path):
    def scored(trained, tested):
        sides = (
            splits.split(session, session.folder.run(run), for_test=False, whole=True) for run in (trained, tested)
        )
        return len(splits.unseen(session, *sides).docs)

    def ingest(run, corpus, **options):
        warehouse.ingest(tiny("bert"), corpus=corpus, annotator="none", run=run, no_attention=True, **options)

    for name in ("a.txt", "copy.txt"):
        (tmp_path / name).write_text("one two three four five six\nred green blue pink grey black\n")
    ingest("twos", "a.txt", window=2)
    ingest("threes", tmp_path / "copy.txt", window=3)
    (tmp_path / "copy.txt").write_text("a new line\n" + (tmp_path / "a.txt").read_text().upper())
    ingest("lines", "copy.txt")
    ingest("cats", rows_of(["cats"] * 3))
    ingest("dogs", rows_of(["dogs"] * 3))  # called the same, as are its documents
    session = warehouse._session
    with pytest.raises(AttnwhError, match="4 of the 4 test sequences are also trained on"):
        scored("twos", "threes")
    with pytest.raises(AttnwhError, match="4 of the 4"):
        scored("lines", "threes")
    assert scored("cats", "threes") == 4
    assert scored("cats", "dogs") == 6
