"""What runs a model, on a GPU against the CPU. Ingest's own kernels are compared in tests/ingest/extract/."""

import pytest
import torch
from helpers import assert_rows, matmul_precision, tuples
from PIL import Image

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = {"host": "cpu", "gpu": "cuda"}
ROWS = [
    {"text": "so it is" + " so" * n, "corrupt": "so is it" + " so" * n, "answer": "a", "foil": "of"} for n in range(6)
]


def assert_same(warehouse, table, keys, values, tolerance=1e-3):
    query = f"SELECT {keys}, {values} FROM {table} WHERE run ="
    count = len(keys.split(","))
    expected = {row[:count]: row[count:] for row in tuples(warehouse, f"{query} 'host'")}
    assert_rows(warehouse, f"{query} 'gpu'", expected, count, tolerance)


def test_patching_and_ablation(warehouse, tiny):
    options = {"corpus": ROWS, "answer_column": "answer", "foil_column": "foil", "annotator": "none"}
    for run, device in DEVICES.items():
        warehouse.ingest(tiny("gpt2"), run=run, device=device, **options)
        warehouse.ingest(tiny("gpt2"), run=f"{run}_corrupt", text_column="corrupt", device=device, **options)
        for method in ("exact", "gradient"):
            warehouse.patch(run, f"{run}_corrupt", method=method, device=device)
        for method in ("zero", "mean"):
            warehouse.ablate(run, method=method, device=device)
        warehouse.analyze.direct(run, device=device)
        warehouse.patch(run, f"{run}_corrupt", heads="mlp", metric="kl", device=device)
        warehouse.ablate(run, keep="1-1", method="resample", corrupt_run=f"{run}_corrupt", device=device)
    assert_same(warehouse, "patchings", "method, metric, patched", "metric_change")
    assert_same(warehouse, "ablations", "method, removed", "metric_change")
    assert_same(warehouse, "direct_effects", "component", "effect")
    assert_same(warehouse, "patching_grids", "method, layer, head, seq", "margin_change")
    assert_same(warehouse, "head_ablation", "method, layer, head", "loss_change, margin_change")
    assert_same(warehouse, "head_direct_effect", "layer, head", "effect")


def test_circuits_and_blocking(warehouse, tiny):
    rows = [row | {"spans": [{"name": "s", "start": 3, "end": 5}]} for row in ROWS]
    options = {"answer_column": "answer", "foil_column": "foil", "annotator": "none"}
    for run, device in DEVICES.items():
        warehouse.ingest(tiny("llama"), corpus=rows, run=run, device=device, **options)
        warehouse.ingest(like=run, corpus=ROWS, run=f"{run}_corrupt", text_column="corrupt", device=device)
        warehouse.circuit(run, f"{run}_corrupt", confirm=262, sizes="262", device=device)
        warehouse.ablate(run, block="*:s", device=device)
    assert_same(warehouse, "connections", "sender, receiver, input", "estimate, effect")
    assert_same(warehouse, "ablations", "block", "metric_change")


@pytest.mark.parametrize("options", [{"stack": "cross"}, {"stack": "decoder"}, {"kind": "effective"}])
def test_two_stacks_and_spans(warehouse, translator, options):
    given = {"corpus": ROWS, "pair_column": "corrupt", "annotator": "none", "precision": "float32"}
    for run, device in DEVICES.items():
        warehouse.ingest(translator("t5"), run=run, device=device, **given | options)
    assert_same(warehouse, "attention", "layer, head, seq, src, dst", "weight")
    assert_same(warehouse, "focus", "layer, head, seq, idx", "entropy, received, top_weight")
    assert_same(warehouse, "span_totals", "layer, head, seq, src_span, dst_span, dst_start", "attention")


def test_sampling_and_stopping(warehouse, tiny):
    options = {"generate": 10, "temperature": 0.8, "top_p": 0.9, "generations": 2, "stop": "e", "no_focus": True}
    for run, device in DEVICES.items():
        warehouse.ingest(tiny("llama"), corpus=ROWS, annotator="none", run=run, device=device, **options)
    assert_same(warehouse, "head_sequences JOIN sequences USING (run, seq)", "layer, head, seq, text", "entropy")


def test_matching_heads(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), corpus=ROWS, annotator="none", run="base")
    for run, device in DEVICES.items():
        warehouse.ingest(tiny("llama"), corpus=ROWS, annotator="none", run=run, device="cpu")
        warehouse.analyze.match(run, "base", device=device)
    assert_same(warehouse, "head_matches", "layer, head, rank", "jsd, chance_jsd, sink_jsd")


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_float32_is_not_rounded_to_tf32(warehouse, media_model, tmp_path, precision):
    Image.effect_noise((48, 40), 80).convert("RGB").save(tmp_path / "noise.png")
    options = {"corpus": [{"image": str(tmp_path / "noise.png")}], "precision": "float32"}
    warehouse.ingest(media_model("vit"), run="host", device="cpu", **options)
    with matmul_precision(precision):
        warehouse.ingest(media_model("vit"), run="gpu", device="cuda", **options)
    assert_same(warehouse, "attention", "layer, head, seq, src, dst", "weight", 2e-5)
