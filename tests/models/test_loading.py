"""Checkpoints as people really have them: with adapters, as .bin, edited, quantised, or with an older tokenizer."""

import json
import os
import shutil
from pathlib import Path

import families
import httpx2
import numpy as np
import peft
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import sentencepiece
import torch
import transformers
from helpers import relist, stored_matrix, tuples, value
from huggingface_hub.errors import GatedRepoError
from unusual import edit

from attnwh import AttnwhError
from attnwh.ingest.corpus.reading import DEMO
from attnwh.models.loading import checkpoints
from attnwh.models.network.network import Network
from attnwh.models.settings import ModelSettings

EXACT = {"limit": 2, "level": "token", "precision": "float32"}
CLASSIFIER = transformers.AutoModelForSequenceClassification
NAMES = {0: "conversational", 1: "expository"}


def assert_attends_as(warehouse, run, model, tolerance=3e-5):
    ids = value(warehouse, "SELECT token_ids FROM sequences WHERE run = ? AND seq = 1", [run])
    expected = reference.token_attention(model, ids)
    np.testing.assert_allclose(np.nan_to_num(stored_matrix(warehouse, run, 1)), expected, atol=tolerance)


def assert_predicts_as(warehouse, model):
    rows = tuples(warehouse, "SELECT token_ids, probability FROM predictions JOIN sequences USING (run, seq)")
    assert len(rows) == value(warehouse, "SELECT sum(sequences) FROM runs")
    for ids, probability in rows:
        assert model(input_ids=torch.tensor([ids])).logits.softmax(-1).max().item() == pytest.approx(
            probability, abs=1e-5
        )


def with_lora(base, task="CAUSAL_LM", auto=transformers.AutoModelForCausalLM, **settings):
    model = auto.from_pretrained(base, attn_implementation="eager", **settings)
    lora = peft.LoraConfig(task_type=task, target_modules=["q_proj", "v_proj", "o_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, lora).eval()


def test_an_adapter_counts_wherever_it_is(reused, tiny):
    tuned = with_lora(tiny("llama"))
    tuned.save_pretrained("alone")
    tuned.save_pretrained(shutil.copytree(tiny("llama"), "beside"))
    given = {"alone": "alone", "beside": "beside", "memory": tuned, "base": tiny("llama")}
    for run, model in given.items():
        reused.ingest(model, run=run, **EXACT)
    reused.ingest("alone", run="norm", kind="norm", **EXACT)
    reused.ablate("alone", heads="2-1")
    merged = tuned.merge_and_unload()
    for run in ("alone", "beside", "memory"):
        assert_attends_as(reused, run, merged)
    reused.ingest(merged, run="merged", kind="norm", **EXACT)
    np.testing.assert_allclose(stored_matrix(reused, "norm", 1), stored_matrix(reused, "merged", 1), atol=3e-5)
    alike = "SELECT list(run ORDER BY run) FROM runs GROUP BY model_hash, config_hash ORDER BY 1"
    assert tuples(reused, alike) == [(["alone", "beside", "memory", "norm"],), (["base"],), (["merged"],)]
    edit("alone/adapter_config.json", lora_alpha=64)
    with pytest.raises(AttnwhError, match="exists with another configuration"):
        reused.ingest("alone", **EXACT)


def test_an_adapter_brings_its_classifier(reused, tiny):
    tuned = with_lora(tiny("llama"), "SEQ_CLS", CLASSIFIER, num_labels=3, pad_token_id=0)
    tuned.save_pretrained("alone")
    reused.ingest("alone", **EXACT)
    assert_predicts_as(reused, tuned)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_brings_its_added_tokens(reused, tiny):
    tokenizer, tuned = transformers.AutoTokenizer.from_pretrained(tiny("llama")), with_lora(tiny("llama"))
    tokenizer.add_tokens(["a"] + [f"new{n}" for n in range(2)])
    tuned.resize_token_embeddings(len(tokenizer))
    reused.ingest(families.save(tuned, "m", tokenizer), corpus=["so", "so new1 on"], annotator="none", **EXACT)
    assert value(reused, "SELECT max(list_max(token_ids)) FROM sequences") == len(tokenizer) - 1
    assert_attends_as(reused, "m", tuned)


def test_a_model_without_a_cache_generates(reused):
    model = families.make("openai-gpt", transformers.AutoModelForCausalLM, eos_token_id=None)
    reused.ingest(model, tokenizer=families.tokenizer(), corpus=["the tide"], annotator="none", generate=2, run="r")
    ids = value(reused, "SELECT token_ids FROM sequences")
    assert model(torch.tensor([ids])).logits[0, -3:-1].argmax(-1).tolist() == ids[-2:]


def test_an_adapter_that_cannot_be_applied_is_refused(warehouse, tiny):
    with_lora(tiny("llama")).save_pretrained("other")
    edit("other/adapter_config.json", base_model_name_or_path=str(tiny("llama", num_hidden_layers=2)))
    with pytest.raises(AttnwhError, match="does not fit its base model"):
        warehouse.ingest("other", **EXACT)
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(AttnwhError, match="PROMPT_TUNING adapter works on a model's input"):
        warehouse.ingest(peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")), prompt))


@pytest.mark.parametrize(
    "change",
    [
        lambda: edit("m/config.json", rms_norm_eps=0.1),
        lambda: edit("m/config.json", rope_parameters={"rope_type": "default", "rope_theta": 50.0}),
        lambda: edit("m/tokenizer_config.json", add_prefix_space=True),
        lambda: Path("m/chat_template.jinja").write_text("{{ messages[0].content }}"),
    ],
)
def test_an_edited_checkpoint_is_another_model(reused, tiny, change):
    reused.ingest(shutil.copytree(tiny("llama"), "m"), limit=2)
    edit("m/config.json", use_cache=False, transformers_version="5.0.0")
    assert not reused.ingest("m", limit=2).written
    change()
    for repeat in (lambda: reused.ingest("m", limit=2), lambda: reused.ablate("m")):
        with pytest.raises(AttnwhError, match=r"another configuration, tokenizer or chat template.*--replace"):
            repeat()
    reused.ingest("m", limit=2, run="edited")
    assert tuples(reused, "SELECT count(DISTINCT model_hash), count(DISTINCT config_hash) FROM runs") == [(1, 2)]


def test_a_cased_vocabulary_that_would_be_lower_cased_is_refused(cli, tiny):
    folder = Path(shutil.copytree(tiny("bert"), "m", ignore=shutil.ignore_patterns("tokenizer*")))
    vocabulary = families.tokenizer().get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), "utf-8")
    refused = cli("ingest", "--model", "m", "--limit", 1)
    assert refused.code == 1 and "is cased" in refused.err
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert cli("ingest", "--model", "m", "--limit", 1).code == 0


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_bin_file_gives_its_tensors_and_runs_nothing(reused, tiny):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"), attn_implementation="eager")
    shutil.copytree(tiny("llama"), "m", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(model.state_dict(), "m/pytorch_model.bin")
    reused.ingest("m", **EXACT)
    assert_attends_as(reused, "m", model)
    reused.ablate("m", heads="1-1", model=tiny("llama"))  # the same model, by its hashes
    torch.save(model.state_dict() | {"trap": Trap()}, "m/pytorch_model.bin")
    with pytest.raises(AttnwhError, match="may hold tensors only"):
        reused.ingest("m", replace=True, **EXACT)
    assert not Path("ran").exists()


def test_a_gated_model_says_how_to_get_access(warehouse, monkeypatch):
    def gated(*given, **keywords):
        response = httpx2.Response(401, request=httpx2.Request("GET", "http://localhost"))
        raise OSError("You are trying to access a gated repo.") from GatedRepoError("401", response=response)

    monkeypatch.setattr(transformers.utils.peft_utils, "find_adapter_config_file", lambda *given, **keywords: None)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", gated)
    with pytest.raises(AttnwhError, match=r"Ask for access at https://huggingface.co/some/model.*hf auth login"):
        warehouse.ingest("some/model", limit=1)


def test_esm_has_a_position_for_each_residue(reused):
    Path("vocab.txt").write_text("\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWC<>", "<mask>"]))
    tokenizer = transformers.EsmTokenizer("vocab.txt")
    model = families.make("esm", vocab_size=len(tokenizer), pad_token_id=1, mask_token_id=tokenizer.mask_token_id)
    corpus = ["MK<mask>V", "MKTAY IAxxKQ"]
    reused.ingest(families.save(model, "esm", tokenizer), corpus=corpus, annotator="none", **EXACT)
    assert value(reused, "SELECT token_ids FROM sequences WHERE seq = 1") == tokenizer(corpus[1])["input_ids"]
    query = (
        "SELECT text[char_start + 1 : char_end] FROM words JOIN sequences USING (run, seq) WHERE seq = ? ORDER BY idx"
    )
    assert [form for (form,) in tuples(reused, query, [1])] == [None, *"MKTAYIA", "xx", *"KQ", None]
    assert [form for (form,) in tuples(reused, query, [0])] == [None, *"MK<mask>V", None]
    assert_attends_as(reused, "esm", model)


@pytest.mark.filterwarnings("ignore:Recommended")
def test_marians_pieces_are_found_in_the_text(reused):
    texts = [comments["text"] for comments, _ in reference.treebank(DEMO)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix="sp", vocab_size=200, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor("sp.model").id_to_piece(list(range(200)))
    Path("vocab.json").write_text(json.dumps({piece: id for id, piece in enumerate([*pieces, "<pad>"])}))
    tokenizer = transformers.MarianTokenizer("sp.model", "sp.model", "vocab.json")
    sizes = families.SEQ2SEQ | {"vocab_size": 201, "decoder_vocab_size": 201, "decoder_start_token_id": 0}
    model = families.make("marian", transformers.AutoModelForSeq2SeqLM, **sizes)
    corpus = ["The ﬁne  tide, Ж again.", texts[0]]  # a ligature is two letters to it, and Ж is unknown
    reused.ingest(families.save(model, "marian", tokenizer), corpus=corpus, annotator="none")
    assert [ids for (ids,) in tuples(reused, "SELECT token_ids FROM sequences ORDER BY seq")] == tokenizer(corpus)[
        "input_ids"
    ]
    expected = [(word, len(tokenizer.tokenize(word))) for word in ("The", "ﬁne", "Ж")]
    query = "SELECT form, tokens FROM words WHERE seq = 0 AND word IN (1, 2, 5) ORDER BY idx"
    assert tuples(reused, query) == expected
    reused.ingest("marian", run="tokens", **EXACT)
    assert_attends_as(reused, "tokens", model.get_encoder())


@pytest.mark.parametrize("family", ["bart", "gemma3", "gemma3_text"])
def test_a_classifier_keeps_its_head(reused, family):
    model = families.make(family, CLASSIFIER, num_labels=2)
    model.config.id2label = NAMES
    reused.ingest(families.save(model, "m"), limit=4, label_map="conversational=0,expository=1")
    assert_predicts_as(reused, model)
    reused.ablate("m")
    assert value(reused, "SELECT count(*) FROM head_ablation WHERE loss_change != 0") == 12


def test_a_model_whose_head_release_1_0_dropped_is_still_its_runs_model():
    model = families.make("bart", CLASSIFIER)
    whole, body = (checkpoints.load(ModelSettings(m, tokenizer=families.tokenizer())) for m in (model, model.model))
    assert whole.identity.difference_from(stored := {"model_hash": body.identity.model_hash}) is None
    assert whole.identity.difference_from(stored | {"config_hash": whole.identity.config_hash}) == "other weights"


@pytest.mark.parametrize("family", ["gemma3", "lfm2", "gpt_oss", "mixtral", "modernbert", "bloom"])
def test_every_command_takes_a_saved_family(reused, family):
    folder, layers = families.save(families.make(family), "m"), [2, 3] if family == "lfm2" else [1, 2, 3]
    options = {"corpus": ["the tide comes in", "and so on and on", "it goes out"], "annotator": "none"}
    for kind in ("raw", "norm", "rollout", "effective"):
        reused.ingest(folder, kind=kind, run=kind, **options)
    reused.ablate("raw", method="mean")
    reused.prune("raw", repeats=1, step=4, save_mask="mask.json", remove=2)
    reused.ingest(folder, mask="mask.json", run="masked", generate=None if family == "modernbert" else 2, **options)
    for relation in ("head_stats", "head_ablation", "head_importance"):
        assert value(reused, f"SELECT list(DISTINCT layer ORDER BY layer) FROM {relation}") == layers
    assert value(reused, "SELECT count(*) FROM heads WHERE run = 'masked'") == 4 * len(layers) - 2
    assert reused.verify().runs == 5
    if family == "lfm2":
        with pytest.raises(AttnwhError, match=r"no head 1-2\. The layers that attend are 2, 3"):
            reused.ablate("raw", heads="1-2")


def test_dtype_auto_is_the_checkpoints_own(reused, tiny):
    half = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"), dtype=torch.bfloat16)
    half.save_pretrained(shutil.copytree(tiny("llama"), "m"))
    reused.ingest("m", limit=2, dtype="auto")
    assert value(reused, "SELECT settings->>'dtype' FROM runs") == "bfloat16"
    assert not reused.ingest("m", limit=2, dtype="bfloat16").written
    twin = checkpoints.load(ModelSettings(half, dtype="auto", device="cpu")).network.model
    assert twin.lm_head.weight.data_ptr() == half.lm_head.weight.data_ptr()


@pytest.mark.parametrize("kind", ["raw", "norm", "rollout"])
def test_a_model_spread_over_devices_is_the_same_model(reused, tiny, kind):
    first, other = (0, "cpu") if torch.cuda.is_available() else ("cpu", "disk")
    places = {"model.layers.1": other, "lm_head": other}
    places |= {f"model.{name}": first for name in ("embed_tokens", "rotary_emb", "norm", "layers.0", "layers.2")}
    reused.ingest(tiny("llama"), run="spread", device_map=places, kind=kind, **EXACT)
    reused.ablate("spread", device_map=places)
    reused.ingest(tiny("llama"), run="one", kind=kind, **EXACT)
    reused.ablate("one")
    np.testing.assert_allclose(stored_matrix(reused, "spread", 1), stored_matrix(reused, "one", 1), atol=3e-5)
    assert value(reused, "SELECT count(DISTINCT (model_hash, config_hash)) FROM runs") == 1
    gaps = "SELECT max(loss_change) - min(loss_change) AS gap FROM head_ablation GROUP BY layer, head"
    assert value(reused, f"SELECT max(gap) FROM ({gaps})") < 1e-4


def test_a_quantised_model(reused, tiny):
    pytest.importorskip("bitsandbytes")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    source = tiny("llama", hidden_size=64, intermediate_size=64)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source, quantization_config=four_bits, attn_implementation="eager"
    )
    model.save_pretrained(shutil.copytree(source, "m"))
    for run, given in {"saved": "m", "memory": model}.items():
        reused.ingest(given, run=run, **EXACT)
        assert_attends_as(reused, run, model, 0.03)
    reused.ingest("m", run="norm", kind="norm", **EXACT)
    reused.ablate("saved", heads="2-1")
    assert reused.verify().runs == 3


def test_a_batch_that_runs_out_of_memory_is_halved(reused, tiny, monkeypatch, capsys):
    def results(run):
        reused.ingest(tiny("gpt2"), run=run, limit=12, precision="float32")
        reused.ablate(run, heads="2-2")
        query = """SELECT seq, sum(weight * dst), any_value(loss_change)
            FROM attention JOIN ablation_sequences USING (run, seq) WHERE run = ? GROUP BY seq ORDER BY seq"""
        return tuples(reused, query, [run])

    expected, forward = results("roomy"), Network.forward

    def cramped(network, inputs, *given, **keywords):
        output = forward(network, inputs, *given, **keywords)  # so that the attempt leaves all that it can behind
        if inputs.shape[0] > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return output

    monkeypatch.setattr(Network, "forward", cramped)
    np.testing.assert_allclose(results("cramped"), expected, rtol=1e-4, atol=1e-4)
    assert "ran out of memory. Trying again with --batch-tokens" in capsys.readouterr().err


def test_the_process_that_directs_workers_leaves_them_the_gpus(reused, tiny, monkeypatch):
    def load(settings, modality):
        raise LookupError(settings.device)

    reused.ingest(tiny("gpt2"), limit=1)
    monkeypatch.setattr(checkpoints, "load", load)
    for command in (lambda **o: reused.ingest(tiny("gpt2"), **o), lambda **o: reused.ablate("gpt2", **o)):
        for workers, device in ((2, "cpu"), (None, "cuda")):
            with pytest.raises(LookupError, match=device):
                command(device="cuda", workers=workers)
        with pytest.raises(AttnwhError, match="--device-map spreads one"):
            command(device_map="auto", workers=2)


def test_a_hybrid_that_release_1_0_renumbered_is_not_taken_for_finished(warehouse):
    warehouse.ingest(families.save(families.make("lfm2"), "m"), limit=1)
    (path,) = Path().glob("*.data/run=m/runs/*.parquet")
    (row,) = (table := pq.ParquetFile(path).read()).to_pylist()
    pq.write_table(pa.Table.from_pylist([row | {"layers": 2, "config_hash": None}], table.schema), path)
    relist(path.parents[1])
    with pytest.raises(AttnwhError, match="attention layers numbered 1, 2, 3"):
        warehouse.ingest("m", limit=1)
    with pytest.raises(AttnwhError, match="numbers its layers differently"):
        warehouse.ablate("m")


def test_no_kernel_is_fetched_from_the_hub(tiny):
    """transformers does so unasked, once a model is on a GPU."""
    assert not checkpoints.load(ModelSettings(tiny("llama"))).network.model.use_kernels
    assert not checkpoints.with_new_head(ModelSettings(tiny("llama")), "classification").use_kernels
