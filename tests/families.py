"""Many model families at a tiny size with random weights, made in memory, all on one tokenizer."""

import re
from functools import cache

import tiny
import torch
import transformers as t

from attnwh.models.loading import checkpoints
from attnwh.models.settings import ModelSettings

WINDOW = 5
# Each family takes those of these that it has.
SIZES = {
    **{"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8},
    **{"intermediate_size": 48, "ffn_dim": 48, "embedding_size": 16, "word_embed_proj_dim": 32, "rotary_dim": 4},
    **{"max_position_embeddings": 130, "sliding_window": WINDOW, "initializer_range": 0.2, "init_std": 0.2},
    **{"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16, "intermediate_size_mlp": 48},
    **{"num_experts": 4, "n_routed_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2},
    **{"n_group": 1, "topk_group": 1, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3},
}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 6}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
SEQ2SEQ = {"encoder_layers": 3, "decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 48}
GEMMA_3 = ALTERNATING | {"query_pre_attn_scalar": 8}
CAUSAL = {
    **{name: {} for name in ("llama", "mistral", "qwen2", "qwen3", "phi", "phi3", "olmo2", "granite", "cohere")},
    **{name: {} for name in ("gpt2", "gpt_neox", "gpt_bigcode", "opt", "starcoder2", "stablelm", "smollm3", "gemma")},
    **{name: {} for name in ("mixtral", "qwen3_moe", "olmoe", "glm4")},
    "gemma2": {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 1},
    "gemma3_text": GEMMA_3,
    "gpt_oss": {},
    "gptj": {},
    "falcon": {"multi_query": True},
    "deepseek_v3": LATENT | {"num_key_value_heads": 4, "first_k_dense_replace": 1},
    "llama4_text": {"attention_chunk_size": 6, "no_rope_layers": [1, 1, 0]},
    "lfm2": {"layer_types": ["conv", "full_attention", "full_attention"]},
    "qwen3_next": {
        "layer_types": ["full_attention", "linear_attention", "full_attention"],
        **{
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
    },
}
MASKED = {
    **{name: {} for name in ("bert", "roberta", "electra", "albert")},
    "distilbert": {"hidden_dim": 48},
    "modernbert": {"local_attention": 2 * (WINDOW - 1), "global_attn_every_n_layers": 2},
    "esm": {"position_embedding_type": "rotary", "vocab_size": 0},
}
BARE = {"t5": {"d_kv": 6, "d_ff": 48}, "bart": SEQ2SEQ, "marian": SEQ2SEQ | {"decoder_start_token_id": 0}}
FALLBACK = {
    "xlnet": {"d_inner": 48, "d_head": 8},
    "mpnet": {},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "embedding_size": 32},
    "bloom": {},
    "mpt": {"d_model": 32, "n_heads": 4, "n_layers": 3},
    "gpt_neo": {"attention_types": [[["global", "local", "global"], 1]], "window_size": WINDOW},
}
INTERFACE = [*CAUSAL, "gemma3", *MASKED, *BARE]
ALL = [*INTERFACE, *FALLBACK]
ATTENDING = {"lfm2": [2, 3], "qwen3_next": [1, 3]}
PROJECTION = r"(o_proj|out_proj|out_lin|attn\.c_proj|attn\.Wo|(attention|attn)\.(output\.)?dense|(Attention|attn)\.o)$"


@cache
def tokenizer():
    """The tokenizer of all families. It gives no token types, because GPT-2 would add them to its embeddings."""
    return tiny.wordpiece(model_input_names=["input_ids", "attention_mask"])


def config(family, **changes):
    if family == "gemma3":  # with an eye that is never used
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
        vision |= {"image_size": 8, "patch_size": 4}
        text = config("gemma3_text", **changes).to_dict()
        return t.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    kind = t.CONFIG_MAPPING[family]
    usual = kind()
    sizes = {key: size for key, size in SIZES.items() if hasattr(usual, key)}
    sizes = {kind.attribute_map.get(k, k): v for k, v in sizes.items() if not isinstance(getattr(kind, k, 0), property)}
    own = (CAUSAL | MASKED | BARE | FALLBACK).get(family, {})
    return kind(**sizes | own | {"vocab_size": len(tokenizer())} | changes)


def make(family, auto=None, **changes):
    """A model with its usual head, in eager attention."""
    causal = family in (*CAUSAL, "gemma3", "bloom", "mpt", "gpt_neo", "diffllama", "deepseek_v32")
    auto = auto or (t.AutoModelForCausalLM if causal else t.AutoModelForMaskedLM if family in MASKED else t.AutoModel)
    torch.manual_seed(0)
    model = auto.from_config(config(family, **changes), attn_implementation="eager").eval()
    for name, weight in model.named_parameters():
        if name.endswith("sinks"):
            weight.data.uniform_(-1, 2)
    return model


def trained(model):
    """A new model's norms and biases are 1 and 0, which would hide a slip."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.randn(len(weight))
    return model


def network_of(model):
    return checkpoints.load(ModelSettings(model, tokenizer=tokenizer(), device="cpu", dtype="auto")).network


def body_of(model):
    return model.get_encoder() if model.config.is_encoder_decoder else model.base_model


def projections(model):
    """The module that each attention layer's heads go into, found by its name."""
    named = body_of(model).named_modules()
    return [m for name, m in named if re.search(PROJECTION, name) and not re.search("vision|conv|linear_attn", name)]


def save(model, folder, own_tokenizer=None):
    model.save_pretrained(folder)
    (own_tokenizer or tokenizer()).save_pretrained(folder)
    return folder
