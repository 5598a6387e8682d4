"""The Python API."""

import inspect
from pathlib import Path

import datasets
import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import transformers
from helpers import ROOT, contents, tuples, value

from attnwh import AttnwhError, Warehouse

COLUMNS = {"text": ["The sea is cold.", "We go."], "label": ["a", None]}
CORPORA = {
    "dictionaries": lambda: (dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS | {"features": ["x", "y"]}, dtype="string"),
    "arrow": lambda: pa.table(COLUMNS),
    "datasets": lambda: datasets.Dataset.from_dict(COLUMNS | {"label": [1, -1]}).cast_column(
        "label", datasets.ClassLabel(names=["z", "a"])
    ),
}


@pytest.mark.parametrize("kind", CORPORA)
def test_a_corpus_in_memory(warehouse, tiny, kind):
    warehouse.ingest(tiny("bert"), corpus=CORPORA[kind](), annotator="none")
    assert tuples(warehouse, "SELECT text, label FROM sequences ORDER BY seq") == list(
        zip(*COLUMNS.values(), strict=True)
    )


def test_a_model_in_memory_gives_the_same_run_and_is_left_as_it_was(warehouse, tiny):
    folder = tiny("gpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).train()
    before = model.config.to_dict(), model.config._attn_implementation
    for run, source in (("disk", folder), ("memory", model)):
        warehouse.ingest(source, corpus=COLUMNS["text"], annotator="none", run=run)
    warehouse.ingest(model, limit=1, dtype="bfloat16")
    assert contents(warehouse, "memory") == contents(warehouse, "disk")
    assert (model.config.to_dict(), model.config._attn_implementation) == before
    assert model.training
    assert all(weight.requires_grad and weight.dtype == torch.float32 for weight in model.parameters())
    model.transformer.ln_f.bias.data += 1
    warehouse.ingest(model, limit=2, run="changed")
    with pytest.raises(AttnwhError, match="with other weights"):
        warehouse.ablate("changed")
    assert "loss_change" in str(warehouse.ablate("changed", model=model))


def test_results_and_parameters(shared):
    result = shared.sql(
        "SELECT sum(length) AS n, $form AS form FROM sequences WHERE run = $run", {"run": "bert", "form": "'; <b>"}
    )
    expected = {"n": [value(shared, "SELECT count(idx) FROM words WHERE run = 'bert'")], "form": ["'; <b>"]}
    assert result.pl().to_dict(as_series=False) == result.arrow().to_pydict() == result.df().to_dict("list") == expected
    assert "<b>" not in result._repr_html_()


def test_scan_reads_nothing_until_asked_and_then_only_what_is_asked(warehouse, tiny):
    """Layer 3 is unreadable throughout, and layer 2 until the frame is collected."""
    warehouse.ingest(tiny("bert"), limit=3)
    expected = value(warehouse, "SELECT sum(weight) FROM edges WHERE layer = 2 AND dst_form = 'the'")
    second, third = sorted(Path().glob("*.data/run=bert/attention/layer=[23]/*"))
    sound = second.read_bytes()
    for path in (second, third):
        path.write_bytes(bytes(path.stat().st_size))
    frame = warehouse.scan("edges")
    chosen = frame.filter(pl.col("layer") == 2, pl.col("dst_form") == "the").select(pl.col("weight").sum())
    second.write_bytes(sound)
    assert chosen.collect().item() == pytest.approx(expected, rel=1e-5)
    with pytest.raises(Exception, match="layer=3"):
        frame.collect()
    with pytest.raises(AttnwhError, match="edges"):
        warehouse.scan("edge")


def test_matrix(shared, known):
    run, corpus = known
    weights, words = shared.matrix(run, 7)
    assert words == corpus[7].forms
    np.testing.assert_allclose(weights, corpus[7].a, atol=2e-5)
    with pytest.raises(AttnwhError, match="no seq 99"):
        shared.matrix(run, 99)


def test_every_method_is_documented_with_its_options():
    assert all(method.__doc__ for name, method in vars(Warehouse).items() if not name.startswith("_"))
    assert "no_attention" in inspect.signature(Warehouse.ingest).parameters
    assert "no_attention: Do not store the weights" in Warehouse.ingest.__doc__


@pytest.mark.real
def test_the_example_notebook():
    notebook = nbclient.execute(nbformat.read(ROOT / "docs" / "example.ipynb", 4))
    kinds = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert "text/html" in kinds
    assert any(kind.startswith("image/") for kind in kinds)
