"""Ablating and patching a decoder's heads, against hooks on plain transformers."""

from contextlib import ExitStack

import pytest
import seq2seq
from helpers import assert_rows, tuples

from attnwh import AttnwhError

ROWS = [
    {"text": "it is the end", "corrupt": "it of that end", "target": "so it", "answer": "is so", "foil": "was"},
    {
        "text": "the is and that of it",
        "corrupt": "and in and that of it",
        "target": "of",
        "answer": "it",
        "foil": "the",
    },
]
MODULES = {
    "t5": ("decoder.block.{}.layer.", {"decoder": "0.SelfAttention.", "cross": "1.EncDecAttention."}, "okv"),
    "bart": (
        "model.decoder.layers.{}.",
        {"decoder": "self_attn.", "cross": "encoder_attn."},
        ("out_proj", "k_proj", "v_proj"),
    ),
}
HEADS = [(layer, head) for layer in (1, 2) for head in (1, 2, 3, 4)]


def run(folder, stack, source, target, part="output", edit=lambda layer, tensor: tensor):
    """Each target token's log-probability, with a part of the attention through `edit`: [token, head, width]."""
    (model, _), (layers, own, names) = seq2seq.load(folder), MODULES[folder.name]
    name = names[["output", "key", "value"].index(part)]

    def through(layer, tensor):
        return edit(layer, tensor[0].unflatten(1, (4, -1)).clone()).flatten(1)[None]

    with ExitStack() as hooks:
        for layer in (1, 2):
            module = model.get_submodule(layers.format(layer - 1) + own[stack] + name)
            hooks.enter_context(
                module.register_forward_pre_hook(lambda _, given, layer=layer: through(layer, given[0]))
                if part == "output"
                else module.register_forward_hook(lambda _, __, output, layer=layer: through(layer, output))
            )
        output, given = seq2seq.forced(folder, source, target)
    return output.logits[0].log_softmax(1).gather(1, given.labels.T)[:, 0]


def swap(head, replacements=None, at=slice(None)):
    def edit(layer, own):
        if layer == head[0]:
            own[at, head[1] - 1] = replacements[layer][at, head[1] - 1] if replacements else 0
        return own

    return edit


@pytest.mark.parametrize(("family", "stack"), [("t5", "cross"), ("bart", "decoder"), ("bart", "cross")])
def test_ablation_scores_the_target_as_training_does(warehouse, translator, family, stack):
    folder = translator(family)
    warehouse.ingest(folder, corpus=ROWS, target_column="target", stack=stack, annotator="none", run="r")
    warehouse.ablate("r")
    expected = {}
    for seq, row in enumerate(ROWS):
        intact = seq2seq.forced(folder, row["text"], row["target"])[0].loss.item()
        for head in HEADS:
            without = run(folder, stack, row["text"], row["target"], edit=swap(head))
            change = -without.mean().item() - intact
            expected[seq, *head] = intact, change, -change * len(without)
    assert_rows(
        warehouse,
        "SELECT seq, layer, head, intact_loss, loss_change, margin_change FROM ablation_sequences",
        expected,
        3,
        2e-4,
    )
    warehouse.prune("r", step=4, repeats=1)
    assert len(tuples(warehouse, "FROM head_importance WHERE importance > 0")) == 8


@pytest.mark.parametrize("stack", ["cross", "decoder"])
def test_patching_a_target_from_another_source(warehouse, translator, stack):
    folder, rows = translator("t5"), [row | {"spans": [{"name": "start", "start": 0, "end": 2}]} for row in ROWS]
    warehouse.ingest(folder, corpus=rows, target_column="target", stack=stack, annotator="none", run="clean")
    warehouse.ingest(like="clean", corpus=rows, text_column="corrupt", run="corrupt")
    tokenizer = seq2seq.load(folder)[1]
    for part, span in [("output", None), ("value", None), ("key", "start" if stack == "cross" else "second")]:
        warehouse.patch("clean", "corrupt", part=part, at=span)
        expected = {}
        for seq, row in enumerate(ROWS):
            at = {"start": slice(len(tokenizer.tokenize(row["text"].split()[0]))), "second": slice(1, None)}.get(
                span, slice(None)
            )
            clean = run(folder, stack, row["text"], row["target"], part, (given := {}).setdefault).sum().item()
            corrupt = run(folder, stack, row["corrupt"], row["target"]).sum().item()
            for head in HEADS:
                patched = run(folder, stack, row["corrupt"], row["target"], part, swap(head, given, at)).sum().item()
                expected[seq, *head] = clean, corrupt, patched - corrupt
        query = "SELECT seq, layer, head, clean_margin, corrupt_margin, margin_change FROM patching_sequences"
        assert_rows(warehouse, f"{query} WHERE part = '{part}'", expected, 3, 2e-4)
    with pytest.raises(AttnwhError, match="no token in a span named start in the target"):
        warehouse.patch("clean", "corrupt", at="start")
    warehouse.ingest(like="clean", corpus=[row | {"target": "the"} for row in rows], text_column="corrupt", run="other")
    with pytest.raises(AttnwhError, match="No pair lines up"):
        warehouse.patch("clean", "other")


@pytest.mark.parametrize(("family", "target"), [("t5", None), ("bart", "target"), ("bart", None)])
def test_an_answer_follows_the_target_or_is_all_of_it(warehouse, translator, family, target):
    folder, options = translator(family), {"answer_column": "answer", "foil_column": "foil", "target_column": target}
    warehouse.ingest(folder, corpus=ROWS, stack="cross", annotator="none", run="clean", **options)

    def margin(row, **edits):
        before = row.get(target, "")
        known = len(seq2seq.load(folder)[1](text_target=before).input_ids) - 1
        right, wrong = (
            run(folder, "cross", row["text"], f"{before} {row[name]}".strip(), **edits)[known:-1].sum()
            for name in ("answer", "foil")
        )
        return (right - wrong).item()

    assert_rows(
        warehouse,
        "SELECT seq, margin FROM predictions",
        {(seq,): [margin(row)] for seq, row in enumerate(ROWS)},
        1,
        2e-4,
    )
    warehouse.ablate("clean", heads="1-2")
    expected = {(seq,): [margin(row, edit=swap((1, 2))) - margin(row)] for seq, row in enumerate(ROWS)}
    assert_rows(warehouse, "SELECT seq, margin_change FROM ablation_sequences", expected, 1, 2e-4)
    with pytest.raises(AttnwhError, match="has no direct effects"):
        warehouse.analyze.direct("clean")
