"""Estimating all of gpt2's connections on 32 prompts, beside TransformerLens, and the circuit distance on 100.

Each contestant has a process of its own, the same matrix kernels, and logits for the scored token alone.
"""

import json
import runpy
import sys
from functools import partial

import numpy as np
import torch
from common import WORK, in_own_process, lens_python, seconds, table
from patching import MODEL
from torch.nn.utils.rnn import pad_sequence

PROMPTS, BATCH, LAYERS, HEADS = 32, 8, 12, 12
HANDED, FOUND = WORK / "circuit-pairs.json", WORK / "circuit-found.json"
INPUTS = {"q": "query", "k": "key", "v": "value"}
SENDERS = ["embed"]
for layer in range(1, LAYERS + 1):
    SENDERS += [*(f"{layer}-{head + 1}" for head in range(HEADS)), f"mlp {layer}"]


class Lens:
    def __init__(self):
        from transformer_lens.model_bridge import TransformerBridge

        self.model = TransformerBridge.boot_transformers(MODEL, device="cpu")
        self.model.requires_grad_(False)
        self.model.original_model.get_input_embeddings().register_forward_hook(lambda *given: given[2].requires_grad_())
        self.model.original_model.lm_head.register_forward_pre_hook(lambda _, given: given[0][self.scored][:, None])

    def take(self, pairs):
        """Return the clean and corrupt ids of a batch, which `margin` then scores."""
        self.scored = torch.arange(len(pairs)), torch.tensor([len(pair["clean"]) - 1 for pair in pairs])
        self.answers = torch.tensor([[pair["answer"], pair["foil"]] for pair in pairs])
        return [pad_sequence([torch.tensor(pair[side]) for pair in pairs], True) for side in ("clean", "corrupt")]

    def margin(self, logits):
        right, wrong = logits[:, 0].gather(1, self.answers).T
        return (right - wrong).sum()

    def own_function(self, pairs, steps):
        """Its slope is taken at the second input, so that is given the clean one. It scores each position apart."""
        from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

        totals = {}
        for pair in pairs:
            clean, corrupt = self.take([pair])
            found = attribution_patch(self.model, corrupt, clean, self.margin, EdgeAttributionConfig("edge"))
            for (writer, reader), score in found.edge_scores.items():
                if reader.kind == "logits":
                    head = HEADS if writer.head is None else writer.head
                    name = SENDERS[0 if writer.kind == "embed" else 1 + writer.layer * (HEADS + 1) + head]
                    totals[f"{name} logits logits"] = totals.get(f"{name} logits logits", 0) - score
        return totals

    def batched_hooks(self, pairs, steps):
        """Integrated gradients on its hook points, a batch at a time, with one matrix product for each receiver."""
        model, totals = self.model, {}
        for switch in (model.set_use_attn_result, model.set_use_split_qkv_input, model.set_use_hook_mlp_in):
            switch(True)
        writers = ["hook_embed"]
        readers = {f"blocks.{LAYERS - 1}.hook_resid_post": ("logits logits", len(SENDERS))}
        for layer in range(LAYERS):
            before = 1 + layer * (HEADS + 1)
            writers += [f"blocks.{layer}.attn.hook_result", f"blocks.{layer}.hook_mlp_out"]
            readers[f"blocks.{layer}.hook_mlp_in"] = (f"mlp {layer + 1} mlp", before + HEADS)
            for letter, input in INPUTS.items():
                readers[f"blocks.{layer}.attn.hook_{letter}_input"] = (f"{layer + 1}-{{}} {input}", before)

        def by_component(tensor):
            return (tensor if tensor.ndim == 4 else tensor[:, :, None]).permute(2, 0, 1, 3).flatten(1)

        def outputs(ids):
            with torch.no_grad():
                _, cache = model.run_with_cache(ids, names_filter=writers)
            return torch.cat([by_component(cache[name]) for name in writers])

        def add(name, gradient, hook):
            term = by_component(gradient) @ differences[: readers[name][1]].T
            totals[name] = totals.get(name, 0) + term / max(steps, 1)

        def move(embeddings, hook):
            return embeddings - (1 - share) * differences[0].view_as(embeddings)

        adding = [(name, partial(add, name)) for name in readers]
        by_length = sorted(pairs, key=lambda pair: len(pair["clean"]))
        for start in range(0, len(pairs), BATCH):
            clean, corrupt = self.take(by_length[start : start + BATCH])
            differences = outputs(clean).sub_(outputs(corrupt))
            for share in [(step + 0.5) / steps for step in range(steps)] or [1]:  # noqa: B007
                with model.hooks(fwd_hooks=[("hook_embed", move)], bwd_hooks=adding):
                    self.margin(model(clean)).backward()
        return {
            f"{sender} {readers[name][0].format(head)}": value
            for name, total in totals.items()
            for head, row in enumerate(total.tolist(), 1)
            for sender, value in zip(SENDERS, row, strict=False)
        }


def lens(method, steps, kernels):
    """TransformerLens's environment lacks attnwh, so `kernels` is the path of attnwh's onednn.py."""
    contestant, pairs, found = Lens(), json.loads(HANDED.read_text()), {}
    with runpy.run_path(kernels)["fast_products"]():
        contestant.model(contestant.take(pairs[:1])[0])
        taken = seconds(lambda: found.update(getattr(contestant, method)(pairs, int(steps))))
    FOUND.write_text(json.dumps({"seconds": taken, "estimates": found}))


def ours(steps):
    import attnwh

    warehouse = attnwh.open(WORK / "circuit.duckdb")
    warehouse.ablate("clean", heads="1-1", limit=1)  # which loads the model
    options = {"limit": PROMPTS, "steps": int(steps), "confirm": 0, "sizes": "none"}
    taken = seconds(lambda: warehouse.circuit("clean", "corrupt", **options))
    query = """SELECT concat_ws(' ', sender, receiver, input) AS name,
        estimate * (clean_metric - corrupt_metric) * sequences AS total FROM connections"""
    found = {row["name"]: row["total"] for row in warehouse.sql(query).rows()}
    FOUND.write_text(json.dumps({"seconds": taken, "estimates": found}))


def measured(*command):
    _, peak = in_own_process(command)
    return json.loads(FOUND.read_text()) | {"peak": peak}


def median_turn(turns):
    return sorted(turns, key=lambda turn: turn["seconds"])[len(turns) // 2]


def main():
    import attnwh
    from attnwh.models.network import onednn

    WORK.mkdir(parents=True, exist_ok=True)
    with attnwh.open(WORK / "circuit.duckdb") as warehouse:
        answers = {"answer_column": "answer", "foil_column": "foil"}
        warehouse.ingest(MODEL, corpus="builtin:ioi", run="clean", heads="1-1", replace=True, **answers)
        warehouse.ingest(like="clean", text_column="corrupt", run="corrupt", replace=True)
        pairs = warehouse.sql(f"""
            SELECT a.token_ids AS clean, b.token_ids AS corrupt, answer_ids[1] AS answer, foil_ids[1] AS foil
            FROM sequences AS a JOIN predictions USING (run, seq) JOIN sequences AS b USING (seq)
            WHERE a.run = 'clean' AND b.run = 'corrupt' AND seq < {PROMPTS}""").rows()
    HANDED.write_text(json.dumps(pairs))
    rows = []
    for title, method, steps, turns in [
        ("`attribution_patch`", "own_function", 0, 1),
        ("batched hooks", "batched_hooks", 0, 5),
        ("batched hooks", "batched_hooks", 5, 5),
    ]:
        their_turns, our_turns = [], []
        for _ in range(turns):
            their_turns.append(measured(lens_python(), __file__, "lens", method, steps, onednn.__file__))
            our_turns.append(measured(sys.executable, __file__, "ours", steps))
        theirs, mine = median_turn(their_turns), median_turn(our_turns)
        both = np.array([(value, mine["estimates"][name]) for name, value in theirs["estimates"].items()])
        times = [f"{each:.1f}" for each in (theirs["seconds"], mine["seconds"], theirs["seconds"] / mine["seconds"])]
        peaks = [f"{each['peak'] / 1e9:.2f}" for each in (theirs, mine)]
        error = np.abs(both[:, 0] - both[:, 1]).max() / np.abs(both).max()
        rows.append([title, steps, *times, *peaks, f"{len(both):,}", f"{error:.0e}"])
    header = ["TransformerLens", "steps", "its time, s", "`circuit`, s", "ratio", "its peak, GB", "`circuit`, GB"]
    table([*header, "connections compared", "largest difference ÷ largest estimate"], rows)

    with attnwh.open(WORK / "circuit.duckdb") as warehouse:
        taken = seconds(lambda: warehouse.circuit("clean", "corrupt"))
        curve = warehouse.sql("FROM circuit_curve WHERE size IN (162, 324, 649) ORDER BY size").rows()
    faithfulness = ", ".join(f"{row['faithfulness']:.3f}" for row in curve)
    table(
        ["pairs", "the whole command, s", "faithfulness of 162, 324 and 649 connections", "circuit distance"],
        [[curve[0]["sequences"], f"{taken:.0f}", faithfulness, f"{curve[0]['distance']:.3f}"]],
    )


if __name__ == "__main__":
    {"lens": lens, "ours": ours, "main": main}[(sys.argv[1:] or ["main"])[0]](*sys.argv[2:])
