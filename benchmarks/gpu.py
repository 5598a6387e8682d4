"""Ingest on a GPU against the bare SDPA pass there. The models have real sizes and random weights.

It downloads nothing. To try the script itself without a GPU, on tiny models, give the argument `cpu`.
"""

import statistics
import sys
from unittest.mock import patch

import torch
import transformers as t
from common import WORK, demo_texts, demo_tokenizer, median_seconds, seconds, table

import attnwh
from attnwh.ingest import pipeline, recipe
from attnwh.models.batches import GPU_TOKENS

DEVICE = sys.argv[1] if sys.argv[1:] else "cuda"
LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}
LLAMA |= {"num_key_value_heads": 8, "vocab_size": 128_256, "tie_word_embeddings": True}
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ON_GPU = DEVICE != "cpu"
MODELS = {  # each with its cases: how many sequences of how many tokens, the options, and the ratio to reach
    "Llama 1B, bfloat16": (
        t.LlamaConfig(**LLAMA if ON_GPU else TINY, max_position_embeddings=8192),
        [
            (2048, 512, {"no_focus": True}, 3),
            (384, 512, {"no_attention": True}, 5),
            (24, 8000, {"from_last": 32}, 1.25),
            (128, 8000, {"from_last": 32, "no_focus": True}, 1.25),
        ],
    ),
    "BERT-base, float32": (t.BertConfig(**{} if ON_GPU else TINY), [(2400, 90, {}, 12)]),
}


def bare(model, ids):
    with torch.inference_mode():
        for batch in ids.split(max(1, GPU_TOKENS // ids.shape[1])):
            model.base_model(batch, use_cache=False)
    if ON_GPU:
        torch.cuda.synchronize()


def with_peak(action):
    """Return what an action gives, and its peak GB on the GPU."""
    if not ON_GPU:
        return action(), float("nan")
    torch.cuda.reset_peak_memory_stats()
    return action(), torch.cuda.max_memory_allocated() / 1e9


def measure(warehouse, model, count, tokens, options):
    fixed = {"tokenizer": demo_tokenizer(), "annotator": "none", "too_long": "truncate", "dtype": "auto"}
    fixed |= {"run": "r", "replace": True, "max_tokens": tokens, "device": DEVICE, "batch_tokens": GPU_TOKENS}
    texts, keep_views, keeping = demo_texts(count, tokens), pipeline._keep_views, []

    def timed_keeping(*arguments, **keywords):
        keeping.append(seconds(lambda: keep_views(*arguments, **keywords)))

    def ingest(corpus):
        return warehouse.ingest(model, corpus=corpus, **fixed, **options).seconds  # loading and word-splitting aside

    ingest(texts[:2])
    with patch.object(pipeline, "_keep_views", timed_keeping):
        ours, peak = with_peak(lambda: statistics.mean(ingest(texts) for _ in range(2)))
    ids = torch.tensor(warehouse.sql("SELECT token_ids FROM sequences").pl().to_series().to_list(), device=DEVICE)
    theirs, their_peak = with_peak(lambda: median_seconds(lambda: bare(model, ids)))
    shards = len(list(warehouse._folder.run_path("r").glob("sequences/*")))
    figures = ours, statistics.mean(keeping), theirs, ours / theirs, peak, their_peak
    return [shards, *(f"{figure:.2f}" for figure in figures)]


def main():
    if ON_GPU and not torch.cuda.is_available():
        sys.exit(print("Skipped: there is no GPU."))
    WORK.mkdir(parents=True, exist_ok=True)
    warehouse, rows = attnwh.open(WORK / "gpu.duckdb"), []
    for name, (config, cases) in MODELS.items():
        with torch.device(DEVICE):
            auto = t.AutoModel if "BERT" in name else t.AutoModelForCausalLM
            model = auto.from_config(config, dtype=getattr(torch, name.split()[-1])).eval()
        for count, tokens, options, aim in cases:
            sequences = count if ON_GPU else max(2, count // 200)
            flags = f"`{recipe.as_flags(options)}`" if options else "everything"
            figures = measure(warehouse, model, sequences, tokens, options)
            rows.append([name, f"{sequences:,} x {tokens:,}", flags, aim, *figures])
            print(rows[-1], file=sys.stderr)
    warehouse.drop("r")
    header = ["tokens", "stored", "aim", "shards", "ingest, s", "of which keeping views", "SDPA pass, s", "ratio"]
    where = torch.cuda.get_device_name() if ON_GPU else "tiny models on a CPU"
    table([where, *header, "peak memory, GB", "SDPA's, GB"], rows)


if __name__ == "__main__":
    main()
