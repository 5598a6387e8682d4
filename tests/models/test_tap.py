"""The tap on many families, against transformers' own eager attention on one sequence at a time."""

import copy

import families
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from families import ATTENDING, WINDOW, body_of, network_of
from helpers import tuples
from torch.utils._python_dispatch import TorchDispatchMode

import attnwh
from attnwh import AttnwhError
from attnwh.ingest.encode.align import Alignment
from attnwh.models.batches import pad
from attnwh.models.network import logits, shortcuts
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.projections import Projections
from attnwh.models.network.swap import Swap
from attnwh.models.tap import blocks
from attnwh.models.tap.blocks import Block

TEXTS = ["the tide comes in and the tide goes out", "and so on", "it is what the sea does"]
IDS = {0: list(range(9, 32)), 1: list(range(40, 49))}
EXACT = {"level": "token", "precision": "float32", "annotator": "none", "run": "r", "replace": True}
WINDOWS = {
    **dict.fromkeys(["mistral", "phi3", "starcoder2", "mixtral"], (WINDOW,) * 3),
    **dict.fromkeys(["gemma2", "gemma3_text", "gemma3", "gpt_oss"], (WINDOW, None, WINDOW)),
    **dict.fromkeys(["modernbert", "gpt_neo"], (None, WINDOW, None)),
    "llama4_text": (6, 6, None),
}


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    with attnwh.open(tmp_path_factory.mktemp("tap") / "warehouse.duckdb") as opened:
        yield opened


def alone(model, ids, **keywords):
    with torch.no_grad():
        return body_of(model)(input_ids=torch.tensor([ids]), **keywords)


def batch_of(network):
    sequences = {n: Alignment(ids, [0] * len(ids), [], [], []) for n, ids in IDS.items()}
    return pad(network, sequences if network.padding != "never" else {0: sequences[0]})


def read(warehouse, table, layer=None):
    """A run's own files, which is faster than a query."""
    folder = warehouse._folder.run_path("r") / table
    return pq.read_table(folder / f"layer={layer}" if layer else folder, partitioning=None).to_pandas()


def in_blocks(monkeypatch, rows=4):
    monkeypatch.setattr(blocks, "CPU_CELLS", 1)
    monkeypatch.setattr(blocks, "GPU_CELLS", 1)
    monkeypatch.setattr(blocks, "FEWEST_ROWS", rows)


def projections(model):
    """Each attention layer's output projection as a view [head and value, width], found by its name."""
    if model.config.model_type == "xlnet":
        return [layer.rel_attn.o.data.flatten(1).T for layer in model.layer]
    found = families.projections(model)
    weights = [m.weight.data if isinstance(m, transformers.Conv1D) else m.weight.data.T for m in found]
    return weights * 3 if model.config.model_type == "albert" else weights


@pytest.mark.parametrize("family", families.ALL)
def test_the_weights_are_transformers_own(common, monkeypatch, family):
    """In one padded block, and then in blocks of four rows."""
    model, layers = families.make(family), ATTENDING.get(family, [1, 2, 3])
    for _ in range(2):
        common.ingest(model, tokenizer=families.tokenizer(), corpus=TEXTS, **EXACT)
        stored = {layer: read(common, "attention", layer) for layer in layers}
        for seq, ids in enumerate(read(common, "sequences").token_ids):
            expected = [a[0] for a in alone(model, ids.tolist(), output_attentions=True).attentions if a is not None]
            for rows, theirs in zip(stored.values(), expected, strict=True):
                ours, rows = np.zeros(theirs.shape), rows[rows.seq == seq]
                ours[rows["head"] - 1, rows.src, rows.dst] = rows.weight
                np.testing.assert_allclose(ours, theirs, atol=3e-5)
        in_blocks(monkeypatch)
    heads = read(common, "heads").drop_duplicates("layer").replace(np.nan, None)
    assert list(zip(heads.layer, heads.window_tokens, strict=True)) == list(
        zip(layers, WINDOWS.get(family, [None] * 3), strict=False)
    )
    text = model.config.get_text_config()
    shared = 1 if family in ("gpt_bigcode", "falcon") else getattr(text, "num_key_value_heads", 4)
    assert read(common, "runs")[["layers", "kv_heads"]].values.tolist() == [[3, shared]]


@pytest.mark.parametrize("family", families.ALL)
def test_a_removed_head_is_one_whose_projection_is_zeroed(monkeypatch, family):
    in_blocks(monkeypatch)
    model, layers = families.make(family), ATTENDING.get(family, [1, 2, 3])
    network, zeroed = network_of(model), copy.deepcopy(model)
    assert network.anatomy.on_interface == (family in families.INTERFACE)
    assert network.padding != "never" or family in ("mpnet", "deberta-v2")
    for layer, weight in zip(layers, projections(model), strict=True):
        np.testing.assert_allclose(Projections(network).of(layer).flatten(0, 1), weight, atol=1e-6)
    last = projections(zeroed)[-1]
    last[len(last) // 2 : 3 * len(last) // 4] = 0
    batch = batch_of(network)
    heads = [(layer, 3) for layer in (layers if family == "albert" else layers[-1:])]  # whose layers are one module
    cache = shortcuts.ActivationCache(network)
    with cache.filling() if shortcuts.can_skip_layers(network) else torch.no_grad():
        intact = network.run_body(batch.inputs)[0]
    with cache.starting_at(network.without(heads), heads[0][0]) as shortened:
        assert shortened.skipped == heads[0][0] - 1
        ablated = shortened.run_body(batch.inputs)[0]
    for n, place in zip(batch.seqs, batch.places, strict=True):
        np.testing.assert_allclose(intact[n, place], alone(model, IDS[n])[0][0], atol=2e-4)
        np.testing.assert_allclose(ablated[n, place], alone(zeroed, IDS[n])[0][0], atol=2e-4)
        assert (intact - ablated)[n, place].abs().max() > 2e-3
    assert torch.equal(network.run_body(batch.inputs)[0], intact)  # nothing is left patched


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "gemma2", "gpt_oss", "t5", "bloom"])
def test_a_gates_gradient_is_the_finite_difference(family):
    model = families.make(family, transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel)
    network, direction = network_of(model), torch.linspace(-1, 1, 32)
    batch = batch_of(network)

    def scaled(factor, n):
        other = copy.deepcopy(model)
        weight = projections(other)[1]
        weight[len(weight) // 2 : 3 * len(weight) // 4] *= factor
        return (alone(other, IDS[n])[0] @ direction).sin().double().sum().item()

    present = batch.inputs.present
    found = network.gate_gradients(
        Swap(), len(IDS), lambda gated: ((gated.forward(batch.inputs)[0] @ direction).sin() * present).sum(1)
    )
    for n in IDS:
        assert found[1, 3, n] == pytest.approx((scaled(0.995, n) - scaled(1.005, n)) / 0.01, rel=0.05, abs=0.02)


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize("part", ["query", "key", "value", "pattern", "output"])
def test_each_part_of_one_head_can_be_replaced(family, part):
    """Without a query or keys a head is even, and without a value or pattern it is gone. Its group is left alone."""
    model, seen = families.make(family), {}
    network, inputs = network_of(model), Inputs.of_tokens(torch.tensor([IDS[0]]))

    def zero(layer, tensor):
        return tensor * (torch.arange(4) != 2)[:, None, None] if layer == 2 else tensor

    if family == "bloom" and part in ("query", "key"):
        with pytest.raises(AttnwhError, match=f"cannot edit the {part} of a bloom model"):
            network.editing(part, zero)
        return
    whole = Block(slice(0, 1), slice(0, 23), slice(0, 23))
    found = network.editing(part, zero).run_body(
        inputs, lambda at, attention: seen.update({at: attention.weights(whole)})
    )
    expected = alone(model, IDS[0], output_attentions=True).attentions[1]
    even = torch.ones(23, 23).tril() / torch.arange(1, 24)[:, None]
    expected[0, 2] = {"query": even, "key": even, "pattern": 0}.get(part, expected[0, 2])
    torch.testing.assert_close(seen[2], expected, atol=1e-5, rtol=0)
    gone = torch.allclose(found[0], network.without([(2, 3)]).run_body(inputs)[0], atol=1e-4)
    assert gone == (part not in ("query", "key"))


@pytest.mark.parametrize("family", ["gpt_oss", "t5", "gemma2"])
def test_some_heads_keep_their_own_sinks_and_biases(common, monkeypatch, family):
    in_blocks(monkeypatch)
    model = families.make(family)
    common.ingest(model, tokenizer=families.tokenizer(), corpus=TEXTS[:1], heads="3-2,3-3", **EXACT)
    rows, (ids,) = read(common, "attention", 3), read(common, "sequences").token_ids
    expected = alone(model, ids.tolist(), output_attentions=True).attentions[2][0].numpy()
    assert set(rows["head"]) == {2, 3}
    np.testing.assert_allclose(rows.weight, expected[rows["head"] - 1, rows.src, rows.dst], atol=3e-5)


class Largest(TorchDispatchMode):
    """Records the largest tensor that is made, and the operations."""

    size, names = 0, frozenset()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.names |= {func.__name__.split(".")[0]}
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes() // result.element_size())
        return result


@pytest.mark.parametrize("options", [{"no_attention": True}, {"from_last": 8}, {"layers": "2", "top_k": 2}])
@pytest.mark.parametrize("family", ["llama", "gemma2", "deepseek_v3", "modernbert"])
def test_no_tensor_is_n_by_n(common, monkeypatch, family, options):
    monkeypatch.setattr(blocks, "CPU_CELLS", 1 << 18)
    monkeypatch.setattr(logits, "LOGITS", 1 << 16)
    model = families.make(family, max_position_embeddings=1024)
    options = EXACT | options | {"tokenizer": families.tokenizer(), "too_long": "truncate", "device": "cpu"}
    with Largest() as made:
        common.ingest(model, corpus=["the tide comes in " * 300], **options)
    assert read(common, "sequences").length.tolist() == [1024]
    assert 2**15 < made.size < 1024**2 / 2


def test_what_nobody_reads_is_fused():
    network = network_of(families.make("llama"))
    with Largest() as made:
        network.run_body(batch_of(network).inputs)
    assert any("flash_attention" in name for name in made.names)
    assert not any("softmax" in name for name in made.names)


@pytest.mark.parametrize("family", ["gemma2", "granite", "gpt2", "bert"])
def test_logits_a_few_at_a_time_are_the_models_own(monkeypatch, family):
    """Gemma 2 caps what its output layer gives, and Granite scales it."""
    monkeypatch.setattr(logits, "LOGITS", 2000)
    model = families.make(family, final_logit_softcapping=2.0, logits_scaling=3.0)
    network = network_of(model)
    inputs = batch_of(network).inputs
    wanted = (inputs.tokens % 3 > 0) & inputs.present
    found = list(logits.logits_at(network, inputs, wanted))
    assert len(found) > 3
    torch.testing.assert_close(torch.cat(found), model(**inputs.arguments()).logits[wanted], atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_xlnet_in_half_precision(common, tiny, dtype):
    weights = []
    for each in ("float32", dtype):
        common.ingest(tiny("xlnet"), corpus=TEXTS, dtype=each, **EXACT)
        weights.append(read(common, "attention", 2).weight)
    assert 0 < (weights[0] - weights[1]).abs().mean() < 0.01


def test_sparse_attention_keeps_the_keys_that_it_picked(common):
    """DeepSeek-V3.2 leaves the picking to the attention function unless that is eager, so the fallback serves it."""
    model = families.make("deepseek_v32", num_key_value_heads=4, index_topk=8, **families.LATENT)
    common.ingest(model, tokenizer=families.tokenizer(), corpus=TEXTS[:1], **EXACT)
    rows = read(common, "attention", 1)
    assert rows[rows.weight > 0].groupby(["head", "src"]).size().max() == 8 < rows.src.max()


def test_a_layer_that_calls_twice_is_one_layer(common):
    options = {"tokenizer": families.tokenizer(), "corpus": TEXTS} | EXACT
    common.ingest(model := families.make("diffllama"), **options)
    assert tuples(common, "SELECT max(layer), count(*) FROM head_stats") == [(3, 12)]
    assert common.verify().runs == 1
    with pytest.raises(AttnwhError, match="two sets of values, and --kind norm"):
        common.ingest(model, kind="norm", **options)


@pytest.mark.parametrize("family", ["fnet", "mamba"])
def test_a_model_without_attention_is_refused_by_name_before_any_work(warehouse, family):
    with pytest.raises(AttnwhError, match=f"{family} model's attention cannot be stored: it has no token-by-token"):
        warehouse.ingest(families.make(family), tokenizer=families.tokenizer(), limit=2)
    assert not warehouse.path.exists()
