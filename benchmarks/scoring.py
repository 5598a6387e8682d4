"""A scorer on prompts of 1,000 tokens that bring their answers, against a bare forward pass over the same tokens."""

import statistics
from contextlib import nullcontext

import torch
import transformers
from common import WORK, seconds, table, windows

import attnwh
from attnwh.models.network.onednn import fast_products

MODELS = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, ANSWER_WORDS, PROMPTS, HEADS, TURNS = 1000, 15, 6, 16, 7
QUESTION = "What is this about?"


def fitted(warehouse, name, config, last_layer):
    """A scorer of sentences whose 16 heads are spread over the layers up to `last_layer`."""
    layers = [1 + round(n * (last_layer - 1) / (HEADS - 1)) for n in range(HEADS)]
    heads = ",".join(f"{layer}-{1 + n % config.num_attention_heads}" for n, layer in enumerate(layers))
    rows = [
        {
            "context": f"{' '.join(words)}. It is so.",
            "question": QUESTION,
            "spans": [{"name": "fact", "text": "It is so."}],
        }
        for words in windows(20, 12)
    ]
    options = {"template": r"{context}\n{question}", "sentence_spans": "context", "annotator": "none", "generate": 20}
    warehouse.ingest(name, corpus=rows, run="r", replace=True, heads=heads, no_focus=True, device="cpu", **options)
    between = {"metric": "attention", "src_span": "generated", "dst_span": "sentence"}
    warehouse.fit("r", "f", target_span="fact", save=WORK / "scorer.json", **between)
    return attnwh.Scorer.load(WORK / "scorer.json", device="cpu")


def prompts(tokenizer):
    """Rows, and their token ids, of which each has just under TOKENS."""
    for words in windows(TOKENS, PROMPTS):
        answer = " ".join(words[-ANSWER_WORDS:])
        for size in range(TOKENS, 0, -1):
            context = " ".join(words[:size])
            ids = [tokenizer.bos_token_id, *tokenizer(f"{context}\n{QUESTION} {answer}")["input_ids"]]
            if len(ids) <= TOKENS:
                yield {"context": context, "question": QUESTION, "generated": answer}, torch.tensor([ids])
                break


def compare(warehouse, name, share_of_layers):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    rows, inputs = zip(*prompts(transformers.AutoTokenizer.from_pretrained(name)), strict=True)
    depth = model.config.num_hidden_layers
    last_layer = round(share_of_layers * depth)
    scorer = fitted(warehouse, name, model.config, last_layer)
    assert scorer(list(rows))["score"].null_count() == 0

    def bare(kernels):
        with torch.inference_mode(), kernels():
            return seconds(lambda: [model(ids, use_cache=False) for ids in inputs])

    kernels = min((nullcontext, fast_products) * 2, key=bare)
    turns = [
        (bare(kernels), seconds(lambda: scorer(list(rows))), seconds(lambda: [scorer([row]) for row in rows]))
        for _ in range(TURNS)
    ]
    each = [f"{statistics.median(times) / PROMPTS:.3f}" for times in zip(*turns, strict=True)]
    ratios = [f"{statistics.median(turn[n] / turn[0] for turn in turns):.2f}" for n in (1, 2)]
    return [name.partition("/")[2], f"{last_layer} of {depth}", *each, *ratios]


windows()  # which makes WORK
with attnwh.open(WORK / "scoring.duckdb") as opened:
    results = [compare(opened, name, share) for name in MODELS for share in (1, 0.8)]
header = ["model", "last chosen layer", "bare pass, s", "one call for all, s", "a call for each, s"]
table([*header, "ratio for all", "ratio for each"], results)
