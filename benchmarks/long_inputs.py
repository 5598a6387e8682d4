"""One long sequence against the model's bare SDPA pass: time and peak memory, each in a process of its own."""

import json
import resource
import statistics
import subprocess
import sys

from common import WORK, seconds, table, windows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {"every row, `--no-attention`": {"no_attention": True}, "`--from-last 32`": {"from_last": 32}}
REPEATS = 2


def bare(model, text, tokens):
    """transformers' own pass without the output head, on the same matrix kernels."""
    import torch
    import transformers

    from attnwh.models.network.onednn import fast_products

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    body = transformers.AutoModel.from_pretrained(model, attn_implementation="sdpa", dtype=torch.float32).eval()

    def run(count):
        with torch.inference_mode(), fast_products():
            body(**tokenizer(text, truncation=True, max_length=count, return_tensors="pt"), use_cache=False)

    run(64)
    return seconds(lambda: run(tokens))


def ingest(model, text, tokens, **options):
    import attnwh

    warehouse = attnwh.open(WORK / "long.duckdb")
    options |= {"annotator": "none", "too_long": "truncate", "run": "r", "replace": True, "device": "cpu"}
    warehouse.ingest(model, corpus=[text[:400]], **options)
    took = seconds(lambda: warehouse.ingest(model, corpus=[text], max_tokens=tokens, **options))
    assert warehouse.sql("SELECT len(token_ids) AS n FROM sequences").rows() == [{"n": tokens}]
    return took


def measured(model, tokens, options):
    """Seconds and peak GB. With no options, of the bare pass."""
    command = [sys.executable, __file__, json.dumps([str(model), tokens, options])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def tiny():
    """Two layers of four heads with random weights. It is made in a process of its own, to keep this one small."""
    script = f"""
import transformers as t
sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4, head_dim=16)
config = t.LlamaConfig(vocab_size=49152, max_position_embeddings=131072, **sizes)
for part in (t.LlamaForCausalLM(config), t.AutoTokenizer.from_pretrained({MODEL!r})):
    part.save_pretrained({str(WORK / "tiny")!r})"""
    subprocess.run([sys.executable, "-c", script], check=True)
    return WORK / "tiny"


def main():
    windows(1, 1)
    rows, last = [], dict(list(CASES.items())[1:])
    for name, model, tokens, cases in (
        ("SmolLM2-135M", MODEL, 4000, CASES),
        ("SmolLM2-135M", MODEL, 8000, CASES),
        ("tiny", tiny(), 65536, last),
    ):
        turns = [[measured(model, tokens, options) for options in (None, *cases.values())] for _ in range(REPEATS)]
        (theirs, their_peak), *ours = (
            map(statistics.median, zip(*each, strict=True)) for each in zip(*turns, strict=True)
        )
        for case, (took, peak) in zip(cases, ours, strict=True):
            figures = took, theirs, took / theirs, peak, their_peak
            rows.append([name, f"{tokens:,}", case, *(f"{figure:.2f}" for figure in figures)])
    table(["model", "tokens", "kept", "ingest, s", "SDPA pass, s", "ratio", "peak memory, GB", "SDPA's, GB"], rows)


def child(model, tokens, options):
    text = " ".join(windows(round(0.85 * tokens), 1)[0])
    took = bare(model, text, tokens) if options is None else ingest(model, text, tokens, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([took, peak / 1e9]))


if __name__ == "__main__":
    child(*json.loads(sys.argv[1])) if sys.argv[1:] else main()
