"""What a user would pick instead, on gpt2 over the same text: the usual script, and TransformerLens's cache.

Each runs in a process of its own, and is then asked a new question: which head attends most to the word two back?
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from common import WORK, as_conllu, in_own_process, lens_python, seconds, table, windows

MODEL, SEQUENCES = "openai-community/gpt2", 40


def script(texts, path):
    """One sentence at a time, pooled in NumPy, pickled."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager").eval()

    def store():
        found = []
        for words in texts:
            pieces = [
                [tokenizer.bos_token_id],
                *(tokenizer.encode(" " * bool(n) + word) for n, word in enumerate(words)),
            ]
            member = np.repeat(np.eye(len(pieces), dtype=np.float32), [len(p) for p in pieces], axis=0)
            with torch.no_grad():
                layers = model(torch.tensor([[id for p in pieces for id in p]]), output_attentions=True).attentions
            found.append((member / member.sum(0)).T @ torch.cat(layers).numpy() @ member)
        path.write_bytes(pickle.dumps(found))

    def ask():
        return np.mean([np.diagonal(a, -2, 2, 3).mean(-1) for a in pickle.loads(path.read_bytes())], axis=0).argmax()

    return seconds(store), seconds(ask), path.stat().st_size


def lens(texts, path):
    """Its cache of attention patterns, between tokens, saved as it comes."""
    import torch
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(MODEL, device="cpu")

    def store():
        found = []
        for words in texts:
            with torch.no_grad():
                _, cache = model.run_with_cache(
                    " ".join(words), names_filter=lambda name: name.endswith("hook_pattern")
                )
            found.append(torch.cat([cache["pattern", layer] for layer in range(12)]))
        torch.save(found, path)

    def ask():
        return torch.stack([a.diagonal(-2, 2, 3).mean(-1) for a in torch.load(path)]).mean(0).argmax()

    return seconds(store), seconds(ask), path.stat().st_size


def ours(texts, path):
    import attnwh

    warehouse, corpus = attnwh.open(path), as_conllu(texts, "rivals")
    warehouse.ingest(MODEL, corpus=corpus, limit=1, replace=True)  # loads the model
    stored = warehouse.ingest(MODEL, corpus=corpus, replace=True)
    query = "SELECT layer, head FROM relative_position WHERE delta = -2 ORDER BY attention DESC LIMIT 1"
    return stored.seconds, seconds(lambda: warehouse.sql(query)), stored.bytes


def main():
    rows = []
    for name, title, python in (
        ("ours", "attnwh", sys.executable),
        ("script", "the usual script", sys.executable),
        ("lens", "TransformerLens", lens_python()),
    ):
        _, memory = in_own_process([python, __file__, name])
        store, ask, size = json.loads((WORK / "rival.json").read_text())
        rows.append([title, f"{store:.1f}", f"{memory / 1e9:.2f}", f"{size / 1e6:.0f}", f"{ask:.2f}"])
    table([f"gpt2, {SEQUENCES} sequences", "storing, s", "peak memory, GB", "MB", "a new question, s"], rows)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        figures = globals()[sys.argv[1]](windows()[:SEQUENCES], WORK / f"rival.{sys.argv[1]}")
        Path(WORK / "rival.json").write_text(json.dumps(figures))
