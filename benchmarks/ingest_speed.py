"""Ingest against the bare forward pass over the same text, and what it stores."""

import statistics

import steps
import torch
import transformers
from common import WORK, as_conllu, seconds, table, windows

import attnwh
from attnwh.models.batches import CPU_TOKENS
from attnwh.models.network.onednn import fast_products
from attnwh.models.settings import ALIASES

CORPORA = {"benchmark corpus": (windows(), 3), "512 tokens": (windows(450, 8), 7)}  # each with its number of turns
LESS = {"default": {}, "`--min-weight 0.001`": {"min_weight": 0.001}, "`--top-k 16`": {"top_k": 16}}
LESS |= {"`--no-attention`": {"no_attention": True}}
LOST = "SELECT 1 - coalesce((SELECT sum(weight) FROM attention), 0) / count(*) FROM focus"


def bare(model, tokenizer, texts):
    """Length-sorted batches under the same token budget, on the same kernels, with eager attention, keeping nothing."""
    ids = sorted(tokenizer(texts, truncation=True)["input_ids"], key=len, reverse=True)
    with torch.inference_mode(), fast_products():
        while ids:
            size = max(1, CPU_TOKENS // len(ids[0]))
            model(**tokenizer.pad({"input_ids": ids[:size]}, return_tensors="pt"))
            ids = ids[size:]


def main():
    warehouse = attnwh.open(WORK / "speed.duckdb")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ALIASES["bert"])
    model = transformers.AutoModel.from_pretrained(ALIASES["bert"], attn_implementation="eager").eval()
    files = {name: as_conllu(sequences, name) for name, (sequences, _) in CORPORA.items()}

    def ingest(name, **options):
        return warehouse.ingest("bert", corpus=files[name], replace=True, device="cpu", too_long="truncate", **options)

    def value(query):
        return warehouse.sql(query).pl().item()

    def against_bare(name):
        sequences, turns = CORPORA[name]
        texts = [" ".join(words) for words in sequences]
        times = []
        steps.spent.clear()
        for _ in range(turns):
            warehouse.drop("bert")
            times.append((seconds(lambda: ingest(name)), seconds(lambda: bare(model, tokenizer, texts))))
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        size = sum(path.stat().st_size for path in WORK.glob("speed.duckdb.data/run=bert/**/*.*"))
        each, weights = ", ".join(f"{a / b:.2f}" for a, b in times), value("SELECT count(*) FROM attention")
        shares = steps.shares(steps.OF_TEXT, sum(bare_time for _, bare_time in times))
        return [name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", each, f"{size / weights:.2f}", *shares]

    rows = []
    for flags, options in LESS.items():  # which also loads the model and the compiled loops
        rows.append([flags, f"{ingest('512 tokens', limit=2, **options).bytes / 2e6:.1f}", f"{value(LOST):.2%}"])
    bare(model, tokenizer, ["The tide comes in."])
    header = ["text", "ingest, s", "bare pass, s", "ratio", "in each turn", "bytes a weight, everything included"]
    steps.watch(steps.OF_TEXT)
    table([*header, *steps.OF_TEXT], map(against_bare, CORPORA))
    table(["at 512 tokens", "MB a sequence", "attention not stored"], rows)


if __name__ == "__main__":
    main()
