"""What a model is scored on, per sequence: hidden tokens, next tokens, or labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.model.checkpoints import Model

MASKED_SHARE = 0.15
UNSCORED = -100


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED: [batch, token], or [batch] for labels."""

    ids: Tensor

    def loss(self, output: Any) -> Tensor:
        """Each sequence's mean cross-entropy in nats; 0 if it has no target."""
        scored = self.ids != UNSCORED
        return self._means(
            torch.nn.functional.cross_entropy(output.logits[scored].float(), self.ids[scored], reduction="none")
        )

    def accuracy(self, output: Any) -> Tensor:
        scored = self.ids != UNSCORED
        return self._means((output.logits[scored].argmax(-1) == self.ids[scored]).float())

    def _means(self, values: Tensor) -> Tensor:
        scored = (self.ids != UNSCORED).reshape(len(self.ids), -1)
        return values.new_zeros(scored.shape).masked_scatter(scored, values).sum(1) / scored.sum(1).clamp(min=1)


def masked(model: Model, batch: Batch, seed: int) -> tuple[dict[str, Tensor], Targets]:
    """15% of each sequence's ordinary tokens, and at least one, are hidden: the same ones in whatever batch."""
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
