"""span_ranking, lookback, retrieval_heads and attention_budget, against loops over transformers' own weights."""

import math
from functools import partial

import families
import numpy as np
import pytest
from corpora import jsonl
from helpers import DATA, assert_rows, tuples, value
from reference import clustered, mean, pool, token_attention

import attnwh
from attnwh import AttnwhError

TEXTS = [
    "the sea is wide and the tide goes out so what goes out it is the tide goes",
    "a gull is wide awake and it goes out to sea what is it the gull it goes",
    "so so so go so so go so so what is wide now so so go so so",
]
DOCS = "aab"
# Words from 0, with the end left out. Two passages overlap.
SPANS = [("passage", 0, 4, "x"), ("passage", 3, 7, "y"), ("passage", 7, 9, "z"), ("answer", 13, 18, None)]
PASSAGES = [list(range(a + 1, b + 1)) for _, a, b, _ in SPANS[:3]]  # by idx, after the opening token
CONTEXT, ANSWER = list(range(1, 10)), list(range(14, 19))
RUNS = ("whole", "attached", "answer")


def spans(text):
    starts = np.cumsum([0, *(len(word) + 1 for word in text.split())]).tolist()
    return [{"name": n, "start": starts[a], "end": starts[b] - 1, "label": label} for n, a, b, label in SPANS]


@pytest.fixture(scope="module", params=["gpt_oss", "modernbert"])
def known(request, tmp_path_factory):
    """A warehouse, and for each sequence its forms, its weights [layer, head, src, dst] and an even head's.

    Both models have a window in some layers, and gpt-oss has learned sinks.
    """
    folder = tmp_path_factory.mktemp("spans")
    model, rows = families.make(request.param), [{"text": t, "doc": d} for t, d in zip(TEXTS, DOCS, strict=True)]
    marked = [row | {"spans": spans(row["text"])} for row in rows]
    with attnwh.open(folder / "warehouse.duckdb") as warehouse:
        ingest = partial(warehouse.ingest, model, tokenizer=families.tokenizer(), annotator="none")
        ingest(corpus=marked, run="whole", precision="float32")
        ingest(corpus=marked, run="answer", from_span="answer", no_attention=True)
        ingest(corpus=rows, run="attached", precision="float32")
        ingest(corpus=rows, run="bare", no_attention=True)
        ingest(corpus=marked[:1], run="effective", kind="effective", layers="1")
        ingest(corpus=marked[:1], run="rounded", layers="1")
        attached = jsonl(folder / "s.jsonl", *({"seq": seq, "spans": spans(text)} for seq, text in enumerate(TEXTS)))
        for run in ("attached", "bare"):
            warehouse.annotate(run, attached)
        model.set_attn_implementation("eager")
        query = "SELECT token_ids, position FROM sequences NATURAL JOIN alignments WHERE run = 'whole' ORDER BY seq"
        found = []
        for text, (ids, positions) in zip(TEXTS, tuples(warehouse, query), strict=True):
            tokens = token_attention(model.eval(), ids)
            pooled = partial(pool, shares=[{idx: 1} for idx in positions], n=max(positions) + 1)
            seen = tokens.sum(1, keepdims=True) > 0
            found.append(([None, *text.split(), None], pooled(tokens), pooled(seen / seen.sum(3, keepdims=True))))
        yield warehouse, found


def each_head(found):
    """(layer, head, seq), the forms, the head's matrix and an even head's."""
    for seq, (forms, weights, even) in enumerate(found):
        for layer, head in np.ndindex(weights.shape[:2]):
            yield (layer + 1, head + 1, seq), forms, weights[layer, head], even[layer, 0]


def by_head(observed):
    """{(layer, head, seq): figures} as each figure's mean and clustered error, by head."""
    heads = {key[:2] for key in observed}
    figures = range(len(next(iter(observed.values()))))
    return {h: [clustered([(d, observed[*h, s][n]) for s, d in enumerate(DOCS)]) for n in figures] for h in heads}


@pytest.mark.parametrize("run", RUNS)
def test_span_ranking(known, run):
    warehouse, found = known
    expected = {}
    for key, _, a, even in each_head(found):
        shares = [mean(sum(a[i, j] for j in passage) for i in ANSWER) for passage in PASSAGES]
        order = sorted(range(3), key=lambda place: -shares[place])  # a window hides them all, and then they tie
        for place, (label, passage) in enumerate(zip("xyz", PASSAGES, strict=True)):
            uniform = mean(sum(even[i, j] for j in passage) for i in ANSWER)
            expected[*key, label] = [place, shares[place], uniform, order.index(place) + 1, 3, 5, len(passage)]
    columns = "layer, head, seq, label, place, attention, uniform, rank, spans, src_words, dst_words"
    assert_rows(warehouse, f"SELECT {columns} FROM span_ranking('{run}', 'answer', 'passage')", expected, 4)


@pytest.mark.parametrize("run", RUNS)
def test_lookback(known, run):
    def ratio(a, even):
        rows = [(mean(a[i, j] for j in CONTEXT), mean(a[i, j] for j in ANSWER if even[i, j])) for i in ANSWER]
        return mean(context / (context + own) for context, own in rows)

    warehouse, found = known
    expected = {key: [ratio(a, even), ratio(even, even)] for key, _, a, even in each_head(found)}
    assert len({round(lookback, 3) for lookback, _ in expected.values()}) > 10
    query = f"SELECT layer, head, seq, lookback, uniform FROM lookback('{run}', 'answer', 'passage')"
    assert_rows(warehouse, query, expected, 3)


@pytest.mark.parametrize("run", [*RUNS, "bare"])
def test_retrieval_heads(known, run):
    warehouse, found = known
    causal = value(warehouse, "SELECT causal FROM runs WHERE run = 'whole'")
    scored = ANSWER[run == "answer" and not causal :]  # only a causal model keeps the row before the span
    observed = {}
    for key, forms, a, even in each_head(found):
        copies = {i: [j for j in CONTEXT if forms[j] == forms[i]] for i in scored}
        chances = (sum(even[i - 1, j] > 0 for j in copies[i]) / np.count_nonzero(even[i - 1]) for i in scored)
        observed[key] = [mean(a[i - 1].argmax() in copies[i] for i in scored), mean(chances)]
    expected = {head: [*score, uniform[0], 3] for head, (score, uniform) in by_head(observed).items()}
    assert any(score for score, *_ in expected.values())
    query = f"SELECT layer, head, score, stderr, uniform, sequences FROM retrieval_heads('{run}', 'answer', 'passage')"
    assert_rows(warehouse, query, expected, 2)


@pytest.mark.parametrize("mass", [0.5, 0.8, 1])
def test_attention_budget(known, mass):
    def needed(row):
        weights = sorted(row[row > 0], reverse=True)
        return next(
            k for k in range(1, len(weights) + 1) if sum(weights[:k]) >= (mass - 1e-6 * (mass < 1)) * sum(weights)
        )

    warehouse, found = known
    observed = {}
    for key, _, a, even in each_head(found):
        rows = [(needed(row), np.count_nonzero(sees)) for row, sees in zip(a, even, strict=True)]
        observed[key] = [mean(k for k, _ in rows), mean(k / n for k, n in rows)]
        observed[key] += [mean(math.ceil(round(mass * n, 9)) / n for _, n in rows)]
    expected = {head: [*k, *share, even[0], 3] for head, (k, share, even) in by_head(observed).items()}
    columns = "layer, head, positions, positions_stderr, share, share_stderr, share_uniform, sequences"
    assert_rows(warehouse, f"SELECT {columns} FROM attention_budget('whole', {mass})", expected, 2)


def test_what_cannot_be_exact_is_refused_by_name(known):
    warehouse, _ = known
    for call, message in {
        "span_ranking('bare', 'answer', 'passage') WHERE rank = 1": "not totalled at ingest.*--no-attention",
        "lookback('bare', 'answer', 'passage') WHERE layer = 2": "not totalled at ingest.*--no-attention",
        "lookback('answer', 'passage', 'answer')": "--from-span passage",
        "retrieval_heads('whole', 'answer', 'needle')": r"no span named needle. Its spans are \[answer, passage\]",
        "retrieval_heads('hole', 'answer', 'passage')": "no run hole",
        "attention_budget('bare', 0.9)": "--no-attention",
        "attention_budget('effective', 0.9)": "can be negative",
        "lookback('effective', 'answer', 'passage')": "can be negative",
        "attention_budget('rounded', 0.999)": "--precision float32",
        "attention_budget('whole', 90)": "at most 1",
    }.items():
        with pytest.raises(AttnwhError, match=message):
            warehouse.sql(f"SELECT count(*) FROM {call}")


@pytest.mark.real
def test_smollm2_has_the_known_retrieval_heads(warehouse):
    if not (corpus := DATA.parent / "cases" / "needles.jsonl").exists():
        pytest.skip("needles.jsonl is absent")
    options = {"level": "token", "annotator": "none", "from_span": "answer", "no_attention": True}
    warehouse.ingest("HuggingFaceTB/SmolLM2-135M-Instruct", corpus=corpus, run="smol", **options)
    query = "SELECT layer || '-' || head, score FROM retrieval_heads('smol', 'answer', 'needle') ORDER BY score DESC"
    scores = tuples(warehouse, query)
    assert dict(scores[:5]) == pytest.approx({"19-7": 1, "24-8": 0.95, "24-2": 0.9, "18-4": 0.825, "18-5": 0.8})
    assert sum(score > 0.1 + 1e-9 for _, score in scores) == 22
