"""Small checkpoints that are unusual in one way each, as some published ones are."""

import json
from pathlib import Path

import tiny
import torch
import transformers as t

CLASSIFIER = t.AutoModelForSequenceClassification
END = "<|endoftext|>"
# A chat template that starts with the first message's own text.
BARE_TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}{% if add_generation_prompt %}answer:{% endif %}"
ROPES = {
    "longrope": {
        "rope_type": "longrope",
        "factor": 16.0,
        "original_max_position_embeddings": 16,
        "short_factor": [1.0] * 4,
        "long_factor": [2.0, 4.0, 8.0, 16.0],
    },
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "yarn": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16},
    "linear": {"rope_type": "linear", "factor": 4.0},
}


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def load(folder, auto=t.AutoModelForCausalLM):
    """A checkpoint's model and tokenizer, as plain transformers gives them."""
    return auto.from_pretrained(folder, attn_implementation="eager").eval(), t.AutoTokenizer.from_pretrained(folder)


def template(before_answer=" ", start=""):
    """A chat template that writes `start`, then each turn as the end token, the role, a colon and the content."""
    return (
        start
        + "{% for m in messages %}"
        + (END + "{{ m.role }}:" + before_answer + "{{ m.content }}\n")
        + "{% endfor %}{% if add_generation_prompt %}"
        + (END + "assistant:")
        + "{% endif %}"
    )


def chat_model(folder, text):
    tiny.save("llama", folder)
    Path(folder, "chat_template.jinja").write_text(text)
    return folder


def rescaled(folder, kind):
    """A Llama that was trained on 16 tokens, and whose RoPE is scaled for more."""
    positions = 256 if kind == "longrope" else 16
    return tiny.save(
        "llama", folder, rope_parameters=ROPES[kind] | {"rope_theta": 100.0}, max_position_embeddings=positions
    )


def reward_model(folder):
    """It has no padding token, and its tokenizer ends each text with the end token."""
    tiny.save("llama", folder, CLASSIFIER, num_labels=1)
    t.AutoTokenizer.from_pretrained(folder, add_eos_token=True).save_pretrained(folder)
    return folder


def with_types(folder, family, auto=None, *, given):
    """Its tokenizer is told whether to give token types."""
    tiny.save(family, folder, auto, num_labels=1)
    edit(
        Path(folder, "tokenizer_config.json"),
        model_input_names=["input_ids", "attention_mask", *["token_type_ids"] * given],
    )
    return folder


def embedder(folder, family="bert", **settings):
    tiny.save(family, folder, t.AutoModel if family == "bert" else None)
    Path(folder, "sentence_bert_config.json").write_text(json.dumps(settings))
    return folder


def scripted(folder, *forms):
    """A chat model that answers every prompt with these tokens. Those in angle brackets are added as markers."""
    tiny.save("llama", folder)
    tokenizer = t.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": [form for form in forms if form.startswith("<|")]})
    tokenizer.add_tokens([form for form in forms if "think>" in form])
    tokenizer.save_pretrained(folder)
    tiny_config = t.AutoConfig.from_pretrained(folder, vocab_size=len(tokenizer))
    torch.manual_seed(0)
    model, ids = t.AutoModelForCausalLM.from_config(tiny_config), tokenizer.convert_tokens_to_ids([":", *forms, END])
    with torch.no_grad():
        for layer in model.model.layers:  # so that the next token depends on the last alone
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        model.lm_head.weight.zero_()
        model.lm_head.weight[ids[1:]] = torch.nn.functional.normalize(model.model.embed_tokens.weight[ids[:-1]])
    model.save_pretrained(folder)
    return folder
