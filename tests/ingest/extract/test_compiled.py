"""The compiled loops, and a GPU if there is one, against the torch path on the CPU."""

import families
import pytest
import tiny as checkpoints
import torch
import transformers
from helpers import assert_rows, tuples

from attnwh.ingest.extract.summaries import measures, reductions
from attnwh.models.tap import blocks

KEYS = {"attention": 5, "focus": 4, "head_measures": 3}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("family", "cells", "options"),
    [
        ("gpt_oss", 1 << 20, {"pool": "first"}),
        ("bert", 1 << 20, {}),
        ("llama", 1 << 20, {"level": "token"}),
        ("gemma2", 900, {}),
        ("modernbert", 900, {"from_last": 6, "min_weight": 0.2}),
        ("xlnet", 1 << 20, {"kind": "norm"}),
    ],
)
def test_every_path_gives_the_same_rows(warehouse, monkeypatch, device, family, cells, options):
    for name, size in {"CPU_CELLS": cells, "GPU_CELLS": cells, "FEWEST_ROWS": 3}.items():
        monkeypatch.setattr(blocks, name, size)
    shares_tokens = checkpoints.byte_level(transformers.GPT2Tokenizer, ["<|endoftext|>"])
    tokenizer = shares_tokens if family in families.CAUSAL else families.tokenizer()
    model = families.make(family, vocab_size=len(tokenizer))
    options = options | {"tokenizer": tokenizer, "limit": 12, "precision": "float32"}
    warehouse.ingest(model, run="plain", device="cpu", **options)
    monkeypatch.setattr(measures, "FEWEST_COMPILED", 0)
    if device == "cpu":
        monkeypatch.delattr(reductions, "reduce")
    warehouse.ingest(model, run="fast", device=device, **options)
    for table, keys in KEYS.items():
        query = f"SELECT * EXCLUDE (run) FROM {table} WHERE run ="
        expected = {row[:keys]: row[keys:] for row in tuples(warehouse, f"{query} 'plain'")}
        assert_rows(warehouse, f"{query} 'fast'", expected, keys, 1e-4)
