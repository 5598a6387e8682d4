"""Patching each of gpt2's 144 heads on 32 prompts, beside TransformerLens.

TransformerLens gets one batch, the same matrix kernels, and logits for the scored token alone.
"""

import json
import runpy
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from common import WORK, lens_python, seconds, table
from torch.nn.utils.rnn import pad_sequence

MODEL, PROMPTS = "openai-community/gpt2", 32
HANDED = WORK / "patching.json"


def prepared(model, pairs):
    """The clean and corrupt ids, and what gives each margin once a model's head reads only the last tokens."""
    clean, corrupt = (pad_sequence([torch.tensor(p[side]) for p in pairs], True) for side in ("clean", "corrupt"))
    rows, last = torch.arange(len(pairs)), torch.tensor([len(pair["clean"]) - 1 for pair in pairs])
    answers, foils = torch.tensor([[pair["answer"], pair["foil"]] for pair in pairs]).T
    model.lm_head.register_forward_pre_hook(lambda _, given: given[0][rows, last][:, None])
    return clean, corrupt, lambda logits: (logits[rows, 0, answers] - logits[rows, 0, foils]).sum()


def lens(kernels):
    """Time TransformerLens. Its environment lacks attnwh, so `kernels` is the path of attnwh's onednn.py."""
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

    model, found = TransformerBridge.boot_transformers(MODEL, device="cpu"), {}
    clean, corrupt, margin = prepared(model.original_model, json.loads(HANDED.read_text()))

    def grid():
        logits, cache = model.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))
        high, low = margin(logits), margin(model(corrupt))
        patched = get_act_patch_attn_head_out_all_pos(model, corrupt, cache, margin)
        found["grid"] = ((torch.as_tensor(patched) - low) / (high - low)).flatten().tolist()

    with torch.no_grad(), runpy.run_path(kernels)["fast_products"]():
        model(clean)
        found["seconds"] = seconds(grid)
    HANDED.write_text(json.dumps(found))


def main():
    import transformers

    import attnwh
    from attnwh.models.network import onednn

    WORK.mkdir(parents=True, exist_ok=True)
    warehouse = attnwh.open(WORK / "patching.duckdb")
    answers = {"answer_column": "answer", "foil_column": "foil"}
    warehouse.ingest(MODEL, corpus="builtin:ioi", limit=PROMPTS, run="clean", replace=True, **answers)
    warehouse.ingest(like="clean", text_column="corrupt", run="corrupt", replace=True)
    pairs = warehouse.sql("""
        SELECT a.token_ids AS clean, b.token_ids AS corrupt, answer_ids[1] AS answer, foil_ids[1] AS foil
        FROM sequences AS a JOIN predictions USING (run, seq) JOIN sequences AS b USING (seq)
        WHERE a.run = 'clean' AND b.run = 'corrupt'""").rows()
    HANDED.write_text(json.dumps(pairs))
    subprocess.run([lens_python(), __file__, onednn.__file__], check=True, stdout=sys.stderr)
    theirs = json.loads(HANDED.read_text())

    plain = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    clean, _, margin = prepared(plain, pairs)

    def forward():
        with torch.inference_mode(), onednn.fast_products():
            margin(plain(clean, use_cache=False).logits)

    estimate = partial(warehouse.patch, "clean", "corrupt", method="gradient")
    one, quick = np.median([(seconds(forward), seconds(estimate)) for _ in range(15)], axis=0)
    ours = seconds(lambda: warehouse.patch("clean", "corrupt"))
    query = "SELECT effect FROM head_patching WHERE method = ? ORDER BY layer, head"
    exact, estimated = (warehouse.sql(query, [method]).arrow()[0].to_numpy() for method in ("exact", "gradient"))
    error = np.abs(exact - theirs["grid"]).max()
    table(
        ["TransformerLens, s", "`patch`, s", "ratio", "largest difference in effect"],
        [[f"{theirs['seconds']:.1f}", f"{ours:.1f}", f"{theirs['seconds'] / ours:.2f}", f"{error:.0e}"]],
    )
    shared = len(set(np.argsort(-abs(exact))[:10]) & set(np.argsort(-abs(estimated))[:10]))
    table(
        [
            "a forward pass, s",
            "`patch --method gradient`, s",
            "passes",
            "r with the exact grid",
            "of its ten strongest",
        ],
        [[f"{one:.2f}", f"{quick:.2f}", f"{quick / one:.1f}", f"{np.corrcoef(exact, estimated)[0, 1]:.3f}", shared]],
    )


if __name__ == "__main__":
    lens(sys.argv[1]) if sys.argv[1:] else main()
