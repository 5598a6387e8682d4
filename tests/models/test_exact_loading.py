"""A checkpoint is run as transformers would run it, with all its weights and the code that is named, or is refused."""

import shutil
from pathlib import Path

import families
import numpy as np
import pytest
import reference
import torch
import transformers as t
from helpers import stored_matrix, tuples, value
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels
from unusual import edit, load

from attnwh import AttnwhError
from attnwh.models.loading import checkpoints, weights
from attnwh.models.settings import ModelSettings

EXACT = {"corpus": ["the tide comes in and goes"], "annotator": "none", "level": "token", "precision": "float32"}
OWN_CODE = """
from transformers import LlamaForCausalLM

class Sharper(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        for layer in self.model.layers:
            layer.self_attn.scaling *= 3
"""


def with_weights(source, *names):
    shutil.copytree(source, "m")
    tensors = load_file("m/model.safetensors") | {name: torch.ones(2) for name in names}
    save_file(tensors, "m/model.safetensors", {"format": "pt"})
    return "m"


def assert_attends_as(warehouse, run, model, tolerance=3e-5):
    expected = reference.token_attention(
        model, value(warehouse, "SELECT token_ids FROM sequences WHERE run = ?", [run])
    )
    np.testing.assert_allclose(np.nan_to_num(stored_matrix(warehouse, run, 0)), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", "model.layers.0.self_attn.q_proj.weight_scale"),
        ("llama", "model.layers.3.self_attn.q_proj.weight"),  # config.json has one layer too few
        ("llama", "lm_head.weight_scale"),
        ("bert", "encoder.layer.0.attention.self.distance_embedding.weight"),
        ("bert", "bert.encoder.layer.0.attention.self.distance_embedding.weight"),
    ],
)
def test_a_weight_that_the_model_would_not_use_is_refused(warehouse, tiny, family, name):
    with pytest.raises(AttnwhError, match=f"1 weight that .* does not use, such as .*{name.removeprefix('bert.')}"):
        warehouse.ingest(with_weights(tiny(family), name), limit=1)
    assert not Path("warehouse.duckdb").exists()


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("bert", ["cls.seq_relationship.weight", "classifier.weight", "embeddings.position_ids"]),
        ("bert", ["embeddings.token_type_ids", "embeddings.word_embeddings._weight", "bert.embeddings_project.bias"]),
        ("llama", ["v_head.summary.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"]),
        ("gpt2", ["transformer.h.0.attn.masked_bias", "score.weight"]),
    ],
)
def test_another_tasks_head_and_old_constants_may_go_unused(reused, tiny, family, names):
    reused.ingest(with_weights(tiny(family), *names), **EXACT)
    assert_attends_as(reused, "m", reference.load(tiny(family))[0])


@pytest.mark.parametrize("described", [{"quant_method": "modelopt"}, {"bits": 4, "group_size": 64}])
@pytest.mark.parametrize("dry_run", [False, True])
def test_an_unknown_quantisation_is_refused(warehouse, tiny, described, dry_run):
    edit(Path(shutil.copytree(tiny("llama"), "m"), "config.json"), quantization_config=described)
    with pytest.raises(AttnwhError, match=r"quantised with (modelopt|a method that config\.json does not name)"):
        warehouse.ingest("m", limit=1, dry_run=dry_run)


@pytest.mark.parametrize("method", ["fp8", "mxfp4"])
def test_weights_that_would_need_code_from_the_hub_are_dequantised_unless_it_is_trusted(method):
    config = families.config("llama")
    config.quantization_config = {"quant_method": method}
    given = [weights.for_loading("m", config, trusted=trusted).quantization_config for trusted in (False, True)]
    assert [each.get("dequantize") for each in given] == [True, None]


def test_fp8_weights_are_read_with_their_scales(reused, tiny):
    tensors, model = load_file(tiny("llama") / "model.safetensors"), load(tiny("llama"))[0]
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors[name] = (tensors[name] * 8).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full([size // 16 for size in tensors[name].shape], 1 / 8)
        model.get_parameter(name).data = tensors[name].float() / 8
    save_file(tensors, Path(shutil.copytree(tiny("llama"), "m"), "model.safetensors"), {"format": "pt"})
    edit("m/config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    reused.ingest("m", **EXACT)
    assert_attends_as(reused, "m", model)


@pytest.mark.parametrize("trusted", [False, True])
def test_a_kernel_that_a_model_asks_for_is_fetched_only_if_trusted(tiny, monkeypatch, trusted):
    fetched, forward = [], t.LlamaModel.forward

    def with_kernel(*given, **keywords):
        hub_kernels.get_kernel_hub("some/kernel")
        return forward(*given, **keywords)

    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetched.append, raising=False)
    monkeypatch.setattr(t.LlamaModel, "forward", with_kernel)
    settings = ModelSettings(shutil.copytree(tiny("llama"), "m"), trust_remote_code=trusted)
    if trusted:
        checkpoints.load(settings)
    else:
        with pytest.raises(AttnwhError, match="needs the code of some/kernel from the hub"):
            checkpoints.load(settings)
    assert bool(fetched) == trusted


def test_the_code_that_ran_is_named_and_is_part_of_the_run(reused, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(t.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    shutil.copytree(tiny("llama"), "m")
    Path("m/sharper.py").write_text(OWN_CODE)
    edit("m/config.json", auto_map={"AutoModelForCausalLM": "sharper.Sharper"})
    assert "ran with transformers' LlamaForCausalLM" in str(stock := reused.ingest("m", **EXACT))
    assert "give --trust-remote-code" in str(stock)
    with pytest.raises(AttnwhError, match=r"exists with other code \(that of transformers"):
        reused.ingest("m", trust_remote_code=True, **EXACT)
    assert "ran with its own code: Sharper" in str(reused.ingest("m", trust_remote_code=True, run="own", **EXACT))
    assert tuples(reused, "SELECT run, code[:12] FROM runs ORDER BY run") == [
        ("m", "transformers"),
        ("own", "Sharper (sha"),
    ]
    assert_attends_as(reused, "m", model := load(tiny("llama"))[0])
    for layer in model.model.layers:
        layer.self_attn.scaling *= 3
    assert_attends_as(reused, "own", model)
    with pytest.raises(AttnwhError, match=r"other code.*needs --trust-remote-code"):
        reused.ablate("own", heads="1-1")
    Path("m/sharper.py").write_text(OWN_CODE.replace("3", "4"))
    with pytest.raises(AttnwhError, match=r"exists with other code \(Sharper"):
        reused.ingest("m", trust_remote_code=True, run="own", **EXACT)


def test_a_changed_buffer_makes_another_model(reused):
    model = families.make("deepseek_v3")
    reused.ingest(families.save(model, "m"), **EXACT)
    assert not reused.ingest("m", **EXACT).written
    model.get_buffer("model.layers.1.mlp.gate.e_score_correction_bias")[0] = 5
    families.save(model, "m")
    for repeat in (lambda: reused.ingest("m", **EXACT), lambda: reused.ablate("m")):
        with pytest.raises(AttnwhError, match="other weights in its saved buffers"):
            repeat()


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "deepseek_v3", "gptj"])
def test_a_model_in_memory_is_converted_as_it_would_be_loaded(family):
    def tensors(model):
        return dict(model.named_parameters()) | dict(model.named_buffers())

    given = families.make(family)
    before = {name: own.clone() for name, own in tensors(given).items()}
    loaded = t.AutoModelForCausalLM.from_pretrained(families.save(given, "m"), dtype=torch.bfloat16)
    settings = ModelSettings(given, tokenizer=families.tokenizer(), dtype="bfloat16", device="cpu")
    torch.testing.assert_close(tensors(checkpoints.load(settings).network.model), tensors(loaded), rtol=0, atol=0)
    torch.testing.assert_close(tensors(given), before, rtol=0, atol=0)


def test_bigbird_is_read_only_where_its_attention_is_full(reused):
    model = families.make("big_bird", block_size=2, num_random_blocks=1)  # sparse beyond (5 + 2) * 2 tokens
    options = EXACT | {"corpus": ["of " * 11 + "it", "of " * 12 + "it"]}
    done = reused.ingest(families.save(model, "m"), **options)
    assert (done.sequences, done.skipped) == (1, 1)
    assert "Beyond 14 tokens this model's attention is block-sparse" in str(done)
    assert_attends_as(
        reused, "m", t.AutoModel.from_pretrained("m", attention_type="original_full", attn_implementation="eager")
    )
    with pytest.raises(AttnwhError, match=r"Its limit is 14\..*block-sparse"):
        reused.ingest("m", max_tokens=15, run="more", **options)
    edit("m/config.json", attention_type="original_full")
    assert reused.ingest("m", run="full", **options).sequences == 2


@pytest.mark.parametrize("kind", ["vit", "whisper", "clip", "wav2vec2"])
def test_a_model_of_images_or_speech_refuses_a_corpus_of_text(warehouse, kind):
    t.CONFIG_MAPPING[kind]().save_pretrained("m")
    with pytest.raises(AttnwhError, match=f"is a {kind} model, which reads (images|sound), and the corpus has only"):
        warehouse.ingest("m", limit=1)
