"""Ingest against the bare forward pass over the same text, its size, and how it grows."""

import statistics
import sys

import torch
import transformers
from common import WORK, as_conllu, in_own_process, seconds, table, windows

import attnwh
from attnwh.ingest.encode.batches import CPU_TOKENS
from attnwh.ingest.model.network.onednn import fast_products
from attnwh.ingest.model.settings import ALIASES

REPEATS = 2
LONG = {"too_long": "truncate"}


def bare(model, tokenizer, texts):
    """Length-sorted batches under the same token budget, eager attention, nothing kept."""
    ids = sorted(tokenizer(texts, truncation=True)["input_ids"], key=len, reverse=True)
    with torch.inference_mode():
        while ids:
            size = max(1, CPU_TOKENS // len(ids[0]))
            model(**tokenizer.pad({"input_ids": ids[:size]}, return_tensors="pt"))
            ids = ids[size:]


def main():
    warehouse = attnwh.open(WORK / "speed.duckdb")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ALIASES["bert"])
    model = transformers.AutoModel.from_pretrained(ALIASES["bert"], attn_implementation="eager").eval()
    corpora = {"benchmark": windows(), "long": windows(450, 8)}
    files = {name: as_conllu(sequences, name) for name, sequences in corpora.items()}

    def ingest(name, **options):
        return warehouse.ingest("bert", corpus=files[name], replace=True, device="cpu", **options)

    ingest("benchmark", limit=2)  # loads the model
    rows = []
    for name, cases in (
        ("benchmark", {"benchmark corpus": {}}),
        ("long", {"512 tokens": LONG, "512 tokens, `--no-attention`": LONG | {"no_attention": True}}),
    ):
        texts = [" ".join(words) for words in corpora[name]]
        bare(model, tokenizer, texts[:1])
        with fast_products():
            same = seconds(lambda texts=texts: bare(model, tokenizer, texts))
        stock, ours = [], {case: [] for case in cases}
        for _ in range(REPEATS):
            stock.append(seconds(lambda texts=texts: bare(model, tokenizer, texts)))
            for case, options in cases.items():
                ours[case].append(seconds(lambda name=name, options=options: ingest(name, **options)))
        for case, times in ours.items():
            took, theirs = statistics.median(times), statistics.median(stock)
            rows.append(
                [case, f"{took:.1f}", f"{theirs:.1f}", f"{took / theirs:.2f}", f"{same:.1f}", f"{took / same:.2f}"]
            )
    table(["text", "ingest, s", "bare pass, s", "ratio", "bare pass on oneDNN, s", "ratio"], rows)

    rows = []
    for run, options in {
        "all": {},
        "least": {"min_weight": 0.001},
        "top": {"top_k": 16},
        "none": {"no_attention": True},
    }.items():
        stored = ingest("long", run=run, limit=2, **LONG, **options)
        query = """SELECT 1 - coalesce((SELECT sum(weight) FROM attention WHERE run = $1), 0) / count(*) AS lost
            FROM focus WHERE run = $1"""
        flags = " ".join(
            f"`--{key.replace('_', '-')}{'' if value is True else f' {value}'}`" for key, value in options.items()
        )
        rows.append(
            [flags or "default", f"{stored.bytes / 2e6:.1f}", f"{warehouse.sql(query, [run]).rows()[0]['lost']:.2%}"]
        )
    table(["at 512 tokens", "MB a sequence", "attention not stored"], rows)

    rows = []
    for count in (30, 300):
        command = ["-m", "attnwh", "ingest", "--db", warehouse.path, "--model", "bert", "--corpus", files["benchmark"]]
        took, memory = in_own_process([sys.executable, *command, "--limit", count, "--replace"])
        size = ingest_size(warehouse)
        rows.append([count, f"{took:.1f}", f"{memory / 1e9:.2f}", f"{size:.2f}"])
    table(["sequences", "whole command, s", "peak memory, GB", "bytes per weight, everything included"], rows)


def ingest_size(warehouse):
    weights = warehouse.sql("SELECT count(*) AS n FROM attention WHERE run = 'bert'").rows()[0]["n"]
    return sum(path.stat().st_size for path in WORK.glob("speed.duckdb.data/run=bert/**/*.*")) / weights


if __name__ == "__main__":
    main()
