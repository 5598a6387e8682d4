"""Scoring a model's output against the right answers, be they labels, next tokens or hidden tokens.

Ingest's predictions and surprisal, fine-tuning's validation, ablation, pruning and saliency are all scored here.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.model.model import Model

MASKED_SHARE = 0.15
UNSCORED = -100


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED: [batch, token], or [batch] for labels."""

    ids: Tensor

    def nats(self, logits: Tensor) -> Tensor:
        """The cross-entropy of each right answer, in one flat list."""
        return torch.nn.functional.cross_entropy(*self._scored(logits), reduction="none")

    def loss(self, logits: Tensor) -> Tensor:
        """Each sequence's mean cross-entropy in nats; 0 if it has no target."""
        return self._means(self.nats(logits))

    def accuracy(self, logits: Tensor) -> Tensor:
        """Each sequence's share of targets that are the model's first choice."""
        logits, ids = self._scored(logits)
        return self._means((logits.argmax(-1) == ids).float())

    def _scored(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        scored = self.ids != UNSCORED  # picking rows copies them, and a language model's are many
        return (logits.flatten(0, -2) if scored.all() else logits[scored]).float(), self.ids[scored]

    def _means(self, values: Tensor) -> Tensor:
        scored = (self.ids != UNSCORED).reshape(len(self.ids), -1)
        return values.new_zeros(scored.shape).masked_scatter(scored, values).sum(1) / scored.sum(1).clamp(min=1)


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
