"""`--generate` on 32 prompts, against transformers' `generate` in one batch and then one forward pass."""

import statistics
from contextlib import nullcontext

import torch
import transformers
from common import WORK, seconds, table, windows

import attnwh
from attnwh.models.network.onednn import fast_products

MODELS = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, TURNS = 32, 3
PROMPTS = [" ".join(words[: 10 + n % 16]) for n, words in enumerate(windows(count=32))]


def plain(model, tokenizer, kernels, temperature):
    """The seconds of generating on these matrix kernels, and of the pass with logits on the fastest."""
    inputs = tokenizer([tokenizer.bos_token + text for text in PROMPTS], return_tensors="pt", padding=True)
    sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    written = []
    with torch.inference_mode():
        with kernels():
            generating = seconds(
                lambda: written.append(model.generate(**inputs, max_new_tokens=NEW_TOKENS, **sampling))
            )
        with fast_products():
            return generating, seconds(lambda: model(written[0], use_cache=False))


def compare(warehouse, name, temperature):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    options = {"annotator": "none", "run": "r", "replace": True, "device": "cpu", "temperature": temperature}
    warehouse.ingest(name, corpus=PROMPTS, generate=2, **options)
    kernels = min((nullcontext, fast_products), key=lambda kernels: plain(model, tokenizer, kernels, temperature))
    turns = [
        (
            seconds(lambda: warehouse.ingest(name, corpus=PROMPTS, generate=NEW_TOKENS, **options)),
            *plain(model, tokenizer, kernels, temperature),
        )
        for _ in range(TURNS)
    ]
    ours, generating, passing = map(statistics.median, zip(*turns, strict=True))
    figures = ours, generating, passing, ours / (generating + passing)
    return [name.split("/")[1], "sampled" if temperature else "greedy", *(f"{figure:.2f}" for figure in figures)]


if __name__ == "__main__":
    opened = attnwh.open(WORK / "generation.duckdb")
    rows = [compare(opened, name, temperature) for name, temperature in zip(MODELS, (None, 1.0), strict=True)]
    table(["model", "tokens", "ingest, s", "`generate`, s", "one pass, s", "ratio"], rows)
