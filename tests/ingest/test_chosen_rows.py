"""`--from-span`, and the totals between spans that an ingest takes, against a run with every weight."""

import families
import numpy as np
import pytest
from helpers import assert_rows, stored_matrix, tuples, value
from reference import mean, pool, token_attention

from attnwh import AttnwhError
from attnwh.models.tap import blocks

TEXT = "the sea is wide and the tide goes out so what goes out it is the tide"
# Words from 0, with the end left out. Two passages overlap.
SPANS = [("passage", 0, 4), ("passage", 3, 9), ("question", 10, 13), ("answer", 15, 17)]


def record(spans=SPANS, before=""):
    starts = np.cumsum([len(before), *(len(word) + 1 for word in TEXT.split())]).tolist()
    return {
        "text": before + TEXT,
        "spans": [{"name": n, "start": starts[a], "end": starts[b] - 1} for n, a, b in spans],
    }


def evenly(warehouse, model, seq):
    """[layer, src, dst] for a head that is even over the tokens that the model's own see."""
    query = "SELECT token_ids, position FROM sequences NATURAL JOIN alignments WHERE run = 'whole' AND seq = ?"
    ((ids, positions),) = tuples(warehouse, query, [seq])
    model.set_attn_implementation("eager")
    seen = token_attention(model.eval(), ids).sum(1, keepdims=True) > 0
    return pool(seen / seen.sum(3, keepdims=True), [{idx: 1} for idx in positions], max(positions) + 1)[:, 0]


@pytest.fixture
def ingest(warehouse):
    def run(name, family="gemma2", corpus=None, **options):
        model, fixed = families.make(family), {"annotator": "none", "precision": "float32", "run": name}
        corpus = corpus or [record(), record(before="well then ")]
        return warehouse.ingest(model, tokenizer=families.tokenizer(), corpus=corpus, **fixed | options)

    return run


@pytest.mark.parametrize(("family", "rows"), [("gemma2", 1000), ("gemma2", 3), ("modernbert", 3)])
def test_span_totals_are_exact_whatever_is_stored(warehouse, ingest, monkeypatch, family, rows):
    for name, size in {"CPU_CELLS": 1, "GPU_CELLS": 1, "FEWEST_ROWS": rows}.items():
        monkeypatch.setattr(blocks, name, size)
    ingest("whole", family)
    ingest("none", family, no_attention=True)
    ingest("sparse", family, top_k=2)
    ingest("answer", family, from_span="answer", no_attention=True)
    pairs, singles, lookbacks = {}, {}, {}
    for seq, first in enumerate((1, 3)):  # the first word's idx
        weights = np.nan_to_num(stored_matrix(warehouse, "whole", seq))
        named = {n: sorted({first + i for m, a, b in SPANS if m == n for i in range(a, b)}) for n, _, _ in SPANS}
        even = evenly(warehouse, families.make(family), seq)
        for layer, head in np.ndindex(3, 4):
            a, seen = weights[layer, head], weights[layer].sum(0) > 0
            for source, src in named.items():
                key = layer + 1, head + 1, seq, source
                for target, dst in named.items():
                    pairs[*key, target] = [m[np.ix_(src, dst)].sum(1).mean() for m in (a, even[layer])] + [
                        len(src),
                        len(dst),
                    ]
                    own = [a[i, src].sum() / seen[i, src].sum() for i in src]
                    lookbacks[*key, target] = [
                        mean(c / (c + n) for c, n in zip(a[src][:, dst].mean(1), own, strict=True))
                    ]
                for n, (_, start, end) in enumerate(SPANS, 1):
                    singles[*key, n] = [a[src, first + start : first + end].sum(1).mean()]
    keys = "layer, head, seq, src_span"
    query = f"SELECT {keys}, dst_span, attention, uniform, src_words, dst_words FROM span_attention WHERE run ="
    for run in ("whole", "none", "sparse"):
        assert_rows(warehouse, f"{query} '{run}'", pairs, 5)
    of_answer = {key: row for key, row in pairs.items() if key[3] == "answer"}
    assert_rows(warehouse, f"{query} 'answer'", of_answer, 5)
    totals = "FROM span_totals WHERE run = 'none' AND dst_start IS"
    assert_rows(warehouse, f"SELECT {keys}, dst_span, lookback {totals} NULL", lookbacks, 5)
    number = f"row_number() OVER (PARTITION BY {keys} ORDER BY dst_start)"
    assert_rows(warehouse, f"SELECT {keys}, {number}, attention {totals} NOT NULL", singles, 5)
    assert tuples(warehouse, "FROM left_out WHERE relation = 'span_attention'") == []


@pytest.mark.parametrize(
    ("family", "options", "sources", "rows"),
    [
        ("llama", {"from_span": "question"}, "span question", [10, 11, 12, 13]),
        ("bert", {"from_span": "question"}, "span question", [11, 12, 13]),
        (
            "bert",
            {"from_span": ["question", "answer"], "from_last": 1},
            "span answer, span question, last 1",
            [11, 12, 13, 16, 17, 18],
        ),
    ],
)
def test_which_rows_are_kept(warehouse, ingest, family, options, sources, rows):
    ingest("r", family, [record(), record(SPANS[:1])], **options)
    assert value(warehouse, "SELECT sources FROM runs") == sources
    assert value(warehouse, "SELECT list(DISTINCT src ORDER BY src) FROM attention WHERE seq = 0") == rows
    assert value(warehouse, "SELECT list(idx ORDER BY idx) FROM positions WHERE seq = 0 AND is_source") == rows
    reasons = [reason for (reason,) in tuples(warehouse, "SELECT reason FROM skipped")]
    assert ["it has no span named question" in r for r in reasons] == [True] * (len(options) == 1)
    assert not ingest("r", family, [record(), record(SPANS[:1])], **options).written


@pytest.mark.parametrize("options", [{"from_span": "question"}, {"from_last": 3}])
def test_the_kept_words_have_their_surprisal(warehouse, tiny, options):
    corpus = {"corpus": [record(), record(before="well then ")], "annotator": "none"}
    warehouse.ingest(tiny("gpt2"), run="whole", **corpus)
    warehouse.ingest(tiny("gpt2"), run="few", **corpus | options)
    kept = """SELECT seq, idx, if(is_source, surprisal, NULL) FROM words JOIN positions USING (seq, idx)
        WHERE words.run = 'whole' AND positions.run = 'few'"""
    expected = {row[:2]: row[2:] for row in tuples(warehouse, kept)}
    assert sum(bits is not None for (bits,) in expected.values()) == (6 if "from_last" in options else 8)
    assert_rows(warehouse, "SELECT seq, idx, surprisal FROM words WHERE run = 'few'", expected, 2, 1e-4)


def test_a_span_attends_with_some_of_its_rows_only_where_the_last_were_asked_for(warehouse, ingest):
    corpus = [record([("context", 0, 10), ("question", 10, 17)])]
    ingest("span", corpus=corpus, from_span="question")  # and so the context's last word
    ingest("last", corpus=corpus, from_last=3)
    query = "SELECT DISTINCT run, src_span, src_words FROM span_attention ORDER BY run"
    assert tuples(warehouse, query) == [("last", "question", 2), ("span", "question", 7)]
    assert tuples(warehouse, "SELECT DISTINCT src_span FROM span_totals") == [("question",)]


def test_a_span_that_the_corpus_lacks_is_refused_before_any_work(warehouse, ingest):
    with pytest.raises(AttnwhError, match=r"--from-span anser: .* no span of that name. Did you mean 'answer'"):
        ingest("r", from_span="anser")
    assert not warehouse.path.exists()


def test_a_span_attached_later_is_exact_on_the_rows_that_are_kept(warehouse, ingest, tmp_path):
    ingest("r", from_last=4)
    ingest("sparse", min_weight=0.01)
    (tmp_path / "s.csv").write_text(f"seq,name,start,end\n0,late,{len(TEXT) - 8},{len(TEXT)}\n")
    for run in ("r", "sparse"):
        warehouse.annotate(run, "s.csv")
    query = "SELECT layer, head, attention FROM span_attention WHERE seq = 0 AND dst_span = 'question' AND src_span ="
    expected = {row[:2]: row[2:] for row in tuples(warehouse, f"{query} 'answer' AND run = 'sparse'")}
    assert_rows(warehouse, f"{query} 'late'", expected, 2)  # the same words, and from run r alone
    assert tuples(warehouse, "SELECT run FROM left_out WHERE relation = 'span_attention'") == [("sparse",)]


def test_with_chosen_rows_the_limit_is_the_models_own(warehouse):
    model = families.make("llama", max_position_embeddings=200_000, num_hidden_layers=1)
    options = {"tokenizer": families.tokenizer(), "corpus": ["the " * 4200], "annotator": "none", "run": "r"}
    with pytest.raises(AttnwhError, match="The limit is 4,096 tokens"):
        warehouse.ingest(model, no_attention=True, **options)
    with pytest.raises(AttnwhError, match="131072"):
        warehouse.ingest(model, max_tokens=131_073, from_last=1, **options)
    with pytest.raises(AttnwhError, match="--kind rollout needs whole matrices, of at most 16,384"):
        warehouse.ingest(model, max_tokens=20_000, kind="rollout", **options)
    with pytest.raises(AttnwhError, match="Its limit is 16384"):
        warehouse.ingest(families.make("bloom"), max_tokens=20_000, **options)
    warehouse.ingest(model, from_last=1, **options)
    assert tuples(warehouse, "SELECT count(*), round(sum(weight), 1) FROM attention") == [(4 * 4202, 4)]
