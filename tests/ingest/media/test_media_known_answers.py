"""Published models on real photographs and speech. The answers were measured with plain transformers and NumPy."""

import pytest
from helpers import data, tuples, value

pytestmark = pytest.mark.real
SLOW = pytest.mark.thorough


@pytest.mark.parametrize(
    ("model", "best", "even"),
    [
        ("facebook/dinov2-small", {"12-3": 0.531, "12-5": 0.501}, 0.361),
        pytest.param("google/vit-base-patch16-224", {"6-6": 0.480, "12-9": 0.453}, 0.308, marks=SLOW),
    ],
)
def test_the_class_token_attends_to_objects(warehouse, model, best, even):
    warehouse.ingest(model, corpus=data("coco-sample") / "instances.json", from_span="cls", no_focus=True)
    query = """
        SELECT layer || '-' || head, avg(attention) AS share, avg(uniform), count(*) FROM span_attention
        WHERE src_span = 'cls' AND dst_span = 'object' GROUP BY ALL ORDER BY share DESC LIMIT 2"""
    near = [(head, pytest.approx(share, abs=0.01), pytest.approx(even, abs=0.01), 31) for head, share in best.items()]
    assert tuples(warehouse, query) == near


@SLOW
def test_smolvlm_points_at_what_is_named(warehouse):
    prompt = {"template": "{image}Where is the {word}?", "as_chat": True, "annotator": "none", "from_span": "word"}
    corpus, model = data("coco-sample") / "where.jsonl", "HuggingFaceTB/SmolVLM-256M-Instruct"
    warehouse.ingest(model, corpus=corpus, processor="do_image_splitting=false", run="r", **prompt)
    hits = dict(tuples(warehouse, "SELECT layer || '-' || head, hits FROM pointing('r', 'word', 'object')"))
    assert [hits["15-4"], hits["16-8"], hits["18-8"]] == pytest.approx([19, 18, 18], abs=1)
    assert max(hits.values()) == hits["15-4"]
    means = value(warehouse, "SELECT [avg(accuracy), avg(baseline)] FROM pointing('r', 'word', 'object')")
    assert means == pytest.approx([0.167, 0.129], abs=0.01)


@pytest.mark.parametrize(
    ("model", "rows", "best"),
    [
        ("tiny", None, {"3-6": 174, "4-2": 172, "4-1": 156}),
        pytest.param("tiny", "read", {"2-3": 179}, marks=SLOW),
        pytest.param("base", None, {"4-2": 171, "5-3": 168, "6-2": 165, "5-8": 160}, marks=SLOW),
    ],
)
def test_whispers_alignment_heads(warehouse, model, rows, best):
    warehouse.ingest(f"openai/whisper-{model}", corpus=data("timed-speech"), rows=rows, no_attention=True)
    query = "SELECT layer || '-' || head, hits, n, baseline FROM timing_probe ORDER BY hits DESC, layer LIMIT ?"
    near = [(head, pytest.approx(hits, abs=1), 185, pytest.approx(0.019, abs=0.001)) for head, hits in best.items()]
    assert tuples(warehouse, query, [len(best)]) == near
