"""`focus` and `head_sequences` are computed from tensors. Here each column is derived from `attention` in SQL."""

import numpy as np
import pytest
import torch
import transformers
from helpers import assert_rows, conllu, tuples

from attnwh.support.kernels import plogp

CELLS = """(
    SELECT edges.*, masked, weight::DOUBLE AS w, -if(weight > 0, w * log2(greatest(w, 1e-300)), 0) AS bits, length AS n,
        src_special IS NULL AND dst_special IS NULL AND dst < src AND src_form = dst_form AS repeats,
        coalesce(lag(repeats) OVER (PARTITION BY layer, head, seq, src ORDER BY dst), false) AS follows
    FROM edges JOIN sequences USING (run, seq)
    JOIN (SELECT run, seq, idx AS src, 0 * parent AS masked FROM words) USING (run, seq, src) WHERE run = '{}'
)"""


def test_focus_follows_from_attention(shared, known):
    run, _ = known
    derived = f"""
        FROM (
            SELECT layer, head, seq, src AS idx, sum(bits) AS entropy, sum(w * delta) AS distance,
                max(if(deprel IS NULL, masked, w)) AS parent_weight, arg_min(dst, (-w, dst)) AS top_any,
                arg_min(dst, (-w, dst)) FILTER (dst != src AND dst_special IS NULL) AS top_word
            FROM {CELLS.format(run)} GROUP BY ALL
        ) JOIN (
            SELECT layer, head, seq, dst AS idx, sum(w) AS received,
                arg_min(src, (-w, src)) FILTER (dst != src AND src_special IS NULL) AS top_giver
            FROM {CELLS.format(run)} GROUP BY ALL
        ) USING (layer, head, seq, idx)"""
    columns = "layer, head, seq, idx, entropy, distance, received, parent_weight, top_any, top_word, top_giver"
    expected = {row[:4]: row[4:] for row in tuples(shared, f"SELECT {columns} {derived}")}
    assert_rows(shared, f"SELECT * EXCLUDE (run, absorbed, top_weight) FROM focus WHERE run = '{run}'", expected, 4)


def test_head_sequences_follow_from_attention(shared, known):
    run, _ = known
    offsets = ", ".join(f"if(n > {abs(d)}, sum(w * (delta = {d})::INT) / (n - {abs(d)}), NULL)" for d in range(-4, 5))
    derived = f"""
        SELECT layer, head, seq, {offsets}, sum(w * delta) / n, sum(w * abs(delta)) / n, sum(bits) / n,
            sum(bits) / sum(log2(dst + 1) - log2(greatest(dst, 1))), sum(bits) FILTER (src_special = 'cls'),
            sum(w) FILTER (dst_special IS NOT NULL) / n, sum(w) FILTER (dst = 0) / n,
            sum(w) FILTER (repeats) / count(DISTINCT src) FILTER (repeats),
            sum(w) FILTER (follows) / count(DISTINCT src) FILTER (repeats)
        FROM {CELLS.format(run)} GROUP BY layer, head, seq, n"""
    expected = {row[:3]: row[3:] for row in tuples(shared, derived)}
    assert_rows(shared, f"SELECT * EXCLUDE (run) FROM head_measures WHERE run = '{run}'", expected, 3)


def test_ties_go_to_the_lowest_idx_and_no_candidate_is_null(warehouse, tiny, tmp_path):
    model = transformers.AutoModel.from_pretrained(tiny("bert"))
    for layer in model.encoder.layer:
        torch.nn.init.zeros_(layer.attention.self.query.weight)
    model.save_pretrained("even")
    transformers.AutoTokenizer.from_pretrained(tiny("bert")).save_pretrained("even")
    (tmp_path / "c.conllu").write_text(conllu("a b c", "a"))
    warehouse.ingest("even", corpus="c.conllu")
    query = "SELECT DISTINCT seq, idx, top_any, top_word, top_giver FROM focus ORDER BY ALL"
    assert tuples(warehouse, query) == [
        *[(0, 0, 0, 1, 1), (0, 1, 0, 2, 2), (0, 2, 0, 1, 1), (0, 3, 0, 1, 1), (0, 4, 0, 1, 1)],
        *[(1, 0, 0, 1, 1), (1, 1, 0, None, None), (1, 2, 0, 1, 1)],
    ]


def test_the_fast_logarithm():
    for p in np.concatenate([np.linspace(1e-3, 1, 2000), np.logspace(-44, -3, 200)]).astype(np.float32):
        assert plogp(p) == pytest.approx(float(p) * np.log2(float(p)), abs=2e-7)
    assert plogp(np.float32(0)) == 0
