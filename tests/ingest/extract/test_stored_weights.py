"""Storing fewer weights, or less exactly."""

import numpy as np
import pytest
import torch
from helpers import contents, stored_matrix, tuples, value

from attnwh import AttnwhError
from attnwh.ingest.extract import stored_weights


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_sparse_run_keeps_the_large_weights_and_the_same_views(warehouse, tiny, family):
    runs = {"all": {}, "large": {"min_weight": 0.1}, "top": {"top_k": 3}}
    for run, options in runs.items():
        warehouse.ingest(tiny(family), limit=8, run=run, precision="float32", **options)
    whole = stored_matrix(warehouse, "all", 2)
    third = np.sort(np.nan_to_num(whole), -1)[..., -3:-2]
    for run, least in (("large", 0.1), ("top", third)):
        found = stored_matrix(warehouse, run, 2)
        np.testing.assert_array_equal(found, np.where(whole >= least, whole, np.nan)[..., : found.shape[3]])
        assert contents(warehouse, run, ["focus", "head_sequences"]) == contents(
            warehouse, "all", ["focus", "head_sequences"]
        )
    for action in (
        lambda: warehouse.analyze.similarity("top"),
        lambda: warehouse.sql("FROM relative_position_at('large', 1)"),
    ):
        with pytest.raises(AttnwhError, match="--min-weight or --top-k"):
            action()


def test_every_half_precision_number_is_written_as_itself():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[::-1].copy()
    np.testing.assert_array_equal(stored_weights._as_float32(halves), torch.from_numpy(halves).float().numpy())


def test_compact_weights_keep_their_bound_and_every_cell(warehouse, tiny):
    for precision in ("compact", "float32"):
        warehouse.ingest(tiny("bert"), limit=30, precision=precision, run=precision)
    query = """
        SELECT count(*), max(abs(a.weight - b.weight) - b.weight / 2000), count(*) FILTER (a.weight = 0)
        FROM attention AS a JOIN attention AS b USING (layer, head, seq, src, dst)
        WHERE a.run = 'compact' AND b.run = 'float32'"""
    ((cells, excess, zeros),) = tuples(warehouse, query)
    assert cells == 12 * value(warehouse, "SELECT sum(length * length) FROM sequences WHERE run = 'compact'")
    assert 0 < excess <= 1e-5
    assert zeros > 0
