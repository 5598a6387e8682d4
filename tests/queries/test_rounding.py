"""Ratios of rounded weights, against the same run in float32: each is right, or NULL and in `left_out`."""

import families
import numpy as np
import pytest
import torch
from helpers import tuples

SPANS = "seq,name,start,end\n" + "".join(f"{seq},a,4,8\n{seq},a,10,14\n{seq},b,20,24\n" for seq in range(8))


def both(warehouse, query):
    """The query's one column for the rounded run and for the exact one. NULL is NaN."""
    return [np.array(tuples(warehouse, query.format(run)), float).ravel() for run in ("compact", "float32")]


def left_out(warehouse, relation):
    return [run for (run,) in tuples(warehouse, "SELECT run FROM left_out WHERE relation = ?", [relation])]


def test_a_peaked_head_has_no_lookback_or_rank_of_attached_spans(warehouse, tiny, tmp_path, capfd):
    (tmp_path / "spans.csv").write_text(SPANS)
    for precision in ("compact", "float32"):
        warehouse.ingest(tiny("gpt2", initializer_range=1.0), limit=8, precision=precision, run=precision)
        warehouse.annotate(precision, "spans.csv")
    capfd.readouterr()
    rounded, exact = both(warehouse, "SELECT lookback FROM lookback('{}', 'b', 'a') ORDER BY layer, head, seq")
    assert capfd.readouterr().err.count("within the rounding error") == 1
    assert np.isfinite(exact).all()
    assert 0 < np.isnan(rounded).mean() < 0.8
    assert np.nanmax(np.abs(rounded - exact)) < 0.01
    rounded, exact = both(warehouse, "SELECT rank FROM span_ranking('{}', 'b', 'a') ORDER BY layer, head, seq, place")
    assert np.isfinite(exact).all()
    assert 0 < np.isnan(rounded).mean() < 0.8
    assert np.nanmax(np.abs(rounded - exact)) == 0
    assert left_out(warehouse, "lookback") == left_out(warehouse, "span_ranking") == ["compact"]


def test_a_head_whose_learned_sink_takes_all_has_no_budget_cosine_or_change_in_variability(warehouse, tmp_path):
    model = families.make("gpt_oss", vocab_size=len(families.tokenizer()))
    with torch.no_grad():
        model.model.layers[0].self_attn.sinks[0] = 20
    families.save(model, tmp_path / "model")
    for precision in ("compact", "float32"):
        warehouse.ingest(tmp_path / "model", limit=4, precision=precision, run=precision)
        warehouse.analyze.similarity(precision)
        warehouse.analyze.change(precision, precision)
    for relation, query in {
        "attention_budget": "SELECT share FROM attention_budget('{}', 0.9)",
        "head_similarity": "SELECT cosine FROM head_similarity WHERE run = '{}' AND (other_layer, other_head) = (2, 1)",
        "head_change": "SELECT variability_change FROM head_change WHERE run = '{}'",
    }.items():
        rounded, exact = both(warehouse, f"{query} ORDER BY layer, head")
        assert np.isnan(rounded[0]), relation
        assert rounded[1:] == pytest.approx(exact[1:], abs=0.01), relation
        assert "compact" in left_out(warehouse, relation)


def test_a_query_over_the_edges_of_a_sparse_run_gets_a_note(warehouse, tiny, capfd):
    warehouse.ingest(tiny("bert"), limit=2, top_k=2, run="sparse")
    warehouse.ingest(tiny("bert"), limit=2, run="whole")
    for run, noted in {"sparse": True, "whole": False}.items():
        capfd.readouterr()
        warehouse.sql(f"SELECT avg(weight) FROM edges WHERE run = '{run}'")
        assert ("its small weights have no rows" in capfd.readouterr().err) == noted
    warehouse.scan("edges")
    assert "Run sparse was ingested" in capfd.readouterr().err
