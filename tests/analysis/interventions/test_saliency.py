"""Saliency, against torch's gradients one sentence at a time."""

import itertools

import numpy as np
import torch
import transformers
from helpers import assert_rows, tuples
from reference import clustered, interval


def test_saliency(warehouse, tiny):
    folder = tiny("bert", transformers.AutoModelForMaskedLM)
    warehouse.ingest(folder, limit=18)
    warehouse.analyze.saliency("bert", seed=5, batch_tokens=300)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(folder), {}
    for seq, doc, ids in tuples(warehouse, "SELECT seq, doc, token_ids FROM sequences"):
        hidden = np.random.default_rng([5, seq]).permutation(range(1, len(ids) - 1))[: round(0.15 * (len(ids) - 2))]
        given = [tokenizer.mask_token_id if at in hidden else id for at, id in enumerate(ids)]
        labels = [id if at in hidden else -100 for at, id in enumerate(ids)]
        output = model(
            torch.tensor([given]), labels=torch.tensor([labels]), output_hidden_states=True, output_attentions=True
        )
        gradients = torch.autograd.grad(output.loss, [*output.hidden_states[:3], *output.attentions])
        names = {"[SEP]": "sep", "[CLS]": "cls", ".": "period or comma", ",": "period or comma"}
        kinds = [names.get(token, "other") for token in tokenizer.convert_ids_to_tokens(ids)]
        for layer, kind in itertools.product(range(3), set(kinds)):
            if own := [at for at, other in enumerate(kinds) if other == kind and at not in hidden]:
                pair = gradients[layer][0, own].norm(dim=1).mean(), gradients[3 + layer][..., own].abs().mean()
                found.setdefault((layer + 1, kind), []).append((doc, *map(float, pair)))
    expected = {
        key: (*clustered((d, x) for d, x, _ in rows), *clustered((d, a) for d, _, a in rows), len(rows))
        for key, rows in found.items()
    }
    columns = "layer, target, importance, stderr, attention_importance, attention_importance_stderr, sequences"
    assert_rows(warehouse, f"SELECT {columns} FROM saliency", expected, 2, 1e-4)
    ends = {key: interval(((d, x) for d, x, _ in rows), share=False) for key, rows in found.items()}
    assert_rows(warehouse, "SELECT layer, target, ci_low, ci_high FROM saliency", ends, 2, 1e-3)
