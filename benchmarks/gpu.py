"""Ingest on a GPU against the bare SDPA pass there. The models have real sizes and random weights."""

import re
import sys
from functools import partial
from itertools import cycle, islice

import tokenizers
import torch
import transformers as t
from common import WORK, median_seconds, table

import attnwh
from attnwh.ingest.corpus.reading import DEMO
from attnwh.models.batches import GPU_TOKENS

WORDS = " ".join(re.findall(r"# text = (.*)", DEMO.read_text(encoding="utf-8"))).split()
SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
SMOL |= {"num_key_value_heads": 3, "vocab_size": 49152, "max_position_embeddings": 8192}
EVERY, LAST = ("`--no-attention`", {"no_attention": True}), ("`--from-last 32`", {"from_last": 32})
MODELS = {  # each with its cases: how many sequences of how many tokens, and what is kept
    "BERT-base, float32": (t.BertConfig(), [(300, 90, "everything", {}), (300, 90, *EVERY)]),
    "SmolLM2-135M, float32": (t.LlamaConfig(**SMOL), [(1, n, *kept) for n in (4000, 8000) for kept in (EVERY, LAST)]),
}


def measured(action):
    """Seconds, and peak GB on the GPU."""
    action()
    torch.cuda.reset_peak_memory_stats()
    return median_seconds(lambda: (action(), torch.cuda.synchronize())), torch.cuda.max_memory_allocated() / 1e9


def bare(model, ids):
    with torch.inference_mode():
        for batch in ids.split(max(1, GPU_TOKENS // ids.shape[1])):
            model.base_model(batch, use_cache=False)


def main():
    if not torch.cuda.is_available():
        sys.exit(print("Skipped: there is no GPU."))
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([" ".join(WORDS)], 2000, 1, False, ["<s>"])
    tokenizer = t.TokenizersBackend(tokenizer_object=trained._tokenizer, bos_token="<s>")
    WORK.mkdir(parents=True, exist_ok=True)
    warehouse, rows = attnwh.open(WORK / "gpu.duckdb"), []
    fixed = {"tokenizer": tokenizer, "annotator": "none", "too_long": "truncate", "dtype": "auto", "replace": True}
    for name, (config, cases) in MODELS.items():
        with torch.device("cuda"):
            auto = t.AutoModel if "BERT" in name else t.AutoModelForCausalLM
            model = auto.from_config(config, dtype=getattr(torch, name.split()[-1])).eval()
        for count, tokens, kept, options in cases:
            texts = [" ".join(islice(cycle(WORDS), n, n + tokens)) for n in range(count)]
            ingest = partial(warehouse.ingest, model, corpus=texts, run="r", max_tokens=tokens, **fixed, **options)
            took = []
            _, peak = measured(lambda ingest=ingest, took=took: took.append(ingest().seconds))  # loading aside
            ids = torch.tensor([row["token_ids"] for row in warehouse.sql("FROM sequences").rows()], device="cuda")
            theirs, their_peak = measured(partial(bare, model, ids))
            figures = (ours := sorted(took[1:])[1]), theirs, ours / theirs, peak, their_peak
            rows.append([name, f"{count} x {tokens:,}", kept, *(f"{figure:.2f}" for figure in figures)])
            print(rows[-1], file=sys.stderr)
    header = ["tokens", "kept", "ingest, s", "SDPA pass, s", "ratio", "peak memory, GB", "SDPA's, GB"]
    table([f"on an {torch.cuda.get_device_name()}", *header], rows)


if __name__ == "__main__":
    main()
