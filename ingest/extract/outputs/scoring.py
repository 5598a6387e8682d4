"""Scoring a model's output against the right answers, be they labels, next tokens or hidden tokens.

Ingest's predictions and surprisal, fine-tuning's validation, ablation, pruning and saliency are all scored here.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.network.network import Inputs, Network
from attnwh.ingest.model.network.shortcuts import logits_at

MASKED_SHARE = 0.15
UNSCORED = -100


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED: [batch, token], or [batch] for labels."""

    ids: Tensor

    def loss(self, logits: Tensor) -> Tensor:
        """Each sequence's mean cross-entropy in nats; 0 if it has no target."""
        return self.means(self.judge([self._picked(logits)])[0])

    def judge(self, logits: Iterable[Tensor], *, hits: bool = True) -> Tensor:
        """From the targets' logits in turn, a few [target, choice] at a time: [cross-entropy or hit, *ids.shape].

        A hit is a target that is the model's first choice; without `hits`, none is looked for. Both are 0 where there
        is no target.
        """
        scored, done = self.ids != UNSCORED, 0
        ids = self.ids[scored]
        found = torch.zeros(2, len(ids), device=ids.device)  # made first: small results would pin each slice's memory
        for some in logits:
            part = slice(done, done := done + len(some))
            right = ids[part].to(some.device)
            found[0, part] = torch.nn.functional.cross_entropy(some.float(), right, reduction="none")
            if hits:
                found[1, part] = some.argmax(1) == right
        return found.new_zeros(2, *scored.shape).masked_scatter(scored, found)

    def outcomes(self, network: Network, inputs: Inputs) -> Tensor:
        """Run a model and `judge` it. A language model's logits are never held all at once."""
        with torch.inference_mode():
            if self.ids.ndim == 2:
                return self.judge(logits_at(network, inputs, self.ids != UNSCORED))
            return self.judge([self._picked(network.forward(inputs).logits)])

    def means(self, judged: Tensor) -> Tensor:
        """Each sequence's mean over its targets, of one figure that `judge` gave."""
        totals, counts = (each.reshape(len(self.ids), -1).sum(1) for each in (judged, self.ids != UNSCORED))
        return totals / counts.clamp(min=1)

    def _picked(self, logits: Tensor) -> Tensor:
        return logits[(self.ids != UNSCORED).to(logits.device)]


def masked(model: Model, batch: Batch, seed: int) -> tuple[dict[str, Tensor], Targets]:
    """Hide 15% of each sequence's ordinary tokens, and at least one: the same ones in whatever batch."""
    ids = batch.inputs["input_ids"].clone()
    targets = torch.full_like(ids, UNSCORED)
    for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
        ordinary = [
            at for at, id in enumerate(ids[row, place].tolist(), place.start) if id not in model.tokenizer.special_ids
        ]
        count = max(1, round(MASKED_SHARE * len(ordinary)))
        chosen = np.random.default_rng([seed, seq]).permutation(ordinary)[:count].tolist()
        targets[row, chosen] = ids[row, chosen]
        ids[row, chosen] = model.tokenizer.original.mask_token_id
    return batch.inputs | {"input_ids": ids}, Targets(targets)


def next_tokens(batch: Batch) -> Targets:
    present = batch.inputs["input_ids"].masked_fill(batch.inputs["attention_mask"] == 0, UNSCORED)
    return Targets(torch.nn.functional.pad(present[:, 1:], (0, 1), value=UNSCORED))
