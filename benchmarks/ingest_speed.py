"""Ingest against the bare forward pass over the same text, with bytes per weight and peak memory."""

import statistics
import sys

import torch
import transformers
from common import WORK, as_conllu, peak_memory, seconds, table, windows

import attnwh
from attnwh.ingest.batches import CPU_TOKENS
from attnwh.ingest.options import ALIASES

REPEATS = int(sys.argv[1]) if len(sys.argv) > 1 else 3


def bare(model, tokenizer, texts):
    """Length-sorted batches under the same token budget, eager attention, nothing kept."""
    ids = sorted(tokenizer(texts)["input_ids"], key=len, reverse=True)
    with torch.inference_mode():
        while ids:
            size = max(1, CPU_TOKENS // len(ids[0]))
            model(**tokenizer.pad({"input_ids": ids[:size]}, return_tensors="pt"))
            ids = ids[size:]


def main():
    sequences = windows()
    texts, corpus = [" ".join(words) for words in sequences], as_conllu(sequences, "benchmark")
    warehouse = attnwh.open(WORK / "speed.duckdb")

    def ingest(**options):
        return warehouse.ingest("bert", corpus=corpus, replace=True, device="cpu", **options)

    ingest(limit=2)  # loads the model
    stored, memory = ingest(), peak_memory()
    weights = warehouse.sql("SELECT count(*) AS n FROM attention").rows()[0]["n"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ALIASES["bert"])
    model = transformers.AutoModel.from_pretrained(ALIASES["bert"], attn_implementation="eager").eval()
    bare(model, tokenizer, texts[:2])
    pairs = [(seconds(lambda: bare(model, tokenizer, texts)), seconds(ingest)) for _ in range(REPEATS)]
    ratios = sorted(ours / theirs for theirs, ours in pairs)
    row = [
        *(f"{statistics.median(times):.1f}" for times in zip(*pairs, strict=True)),
        f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        f"{stored.bytes / weights:.2f}",
        f"{memory / 1e9:.2f}",
    ]
    table(["bare pass, s", "ingest, s", "ratio", "bytes per weight", "peak memory, GB"], [row])


if __name__ == "__main__":
    main()
