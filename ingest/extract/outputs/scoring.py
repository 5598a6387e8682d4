"""Scoring a model's outputs against the right ones, be they labels, next tokens, hidden tokens or given answers.

Ingest's predictions and surprisal, fine-tuning's validation, and every intervention are all scored here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.encode.readings import Reading
from attnwh.models.model import Model
from attnwh.models.network.anatomy import Inputs
from attnwh.models.network.logits import logits_at
from attnwh.models.network.network import Network

MASKED_SHARE = 0.15
UNSCORED = -100
LOSS, ACCURACY, MARGIN = range(3)
CHOICE = ACCURACY  # what stands in that place until an output is judged right or wrong


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED: [batch, token], or [batch] for labels.

    With `foils` of the same shape, they are the tokens of one answer, and of the wrong one that it is measured against.
    """

    ids: Tensor
    foils: Tensor | None = None

    @property
    def wanted(self) -> Tensor:
        """The outputs whose logits are needed."""
        return self.ids != UNSCORED if self.foils is None else (self.ids != UNSCORED) | (self.foils != UNSCORED)

    def each(self, change: Callable[[Tensor], Tensor]) -> "Targets":
        return Targets(change(self.ids), None if self.foils is None else change(self.foils))

    def loss(self, logits: Tensor) -> Tensor:
        """Each sequence's cross-entropy in nats; 0 if it has no target."""
        return self.figures(self.judge([self._picked(logits)]))[LOSS]

    def judge(self, logits: Iterable[Tensor], *, choices: bool = True) -> Tensor:
        """From the wanted logits in turn, a few [output, choice] at a time: [figure, *ids.shape].

        The figures are the cross-entropy, the model's first choice if `choices` are looked for, and the margin.
        All are 0 where nothing is wanted.
        """
        wanted, done = self.wanted, 0
        ids, foils = self.ids[wanted], None if self.foils is None else self.foils[wanted]
        found = torch.zeros(3, len(ids), device=ids.device)  # made first: small results would pin each slice's memory
        for some in logits:
            part = slice(done, done := done + len(some))
            right, chances = ids[part].to(some.device), some.float().log_softmax(1)
            found[LOSS, part] = nats = nll_loss(chances, right, reduction="none")
            if choices:
                found[CHOICE, part] = some.argmax(1)
            if foils is not None:
                found[MARGIN, part] = nll_loss(chances, foils[part].to(some.device), reduction="none") - nats
            elif self.ids.ndim == 1:
                found[MARGIN, part] = -nats - chances.scatter(1, right[:, None], -torch.inf).amax(1)
            else:
                found[MARGIN, part] = -nats
        return found.new_zeros(3, *wanted.shape).masked_scatter(wanted, found)

    def judged(self, network: Network, inputs: Inputs) -> Tensor:
        """Run a model and `judge` it. A language model's logits are never held all at once."""
        if self.ids.ndim == 2:
            return self.judge(logits_at(network, inputs, self.wanted))
        return self.judge([self._picked(network.forward(inputs).logits)])

    def figures(self, judged: Tensor) -> Tensor:
        """Each row's [LOSS, ACCURACY or MARGIN, row]: means over its targets or, of an answer, totals."""
        nats, choices, margins = judged.reshape(3, len(self.ids), -1)
        ids = self.ids.reshape(len(self.ids), -1)
        count, hits = (ids != UNSCORED).sum(1).clamp(min=1), (choices == ids).sum(1)
        if self.foils is None:
            return torch.stack([nats.sum(1) / count, hits / count, margins.sum(1)])
        return torch.stack([nats.sum(1), hits == count, margins.sum(1)])

    def _picked(self, logits: Tensor) -> Tensor:
        return logits[self.wanted.to(logits.device)]


def answered(batch: Batch, readings: Sequence[Reading]) -> Targets:
    ids = torch.full((2, *batch.inputs["input_ids"].shape), UNSCORED)
    for row, (reading, place) in enumerate(zip(readings, batch.places, strict=True)):
        for own, tokens in zip(ids, (reading.answer.ids, reading.answer.foil), strict=True):
            own[row, place][reading.first : reading.first + len(tokens)] = torch.tensor(tokens, dtype=torch.long)
    return Targets(*ids.to(batch.inputs["input_ids"].device))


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


def next_tokens(batch: Batch, ends: Sequence[int | None] = ()) -> Targets:
    """Each token's successor. For a sequence's last, that is the one of `ends`, if it has any."""
    present = batch.inputs["input_ids"].masked_fill(batch.inputs["attention_mask"] == 0, UNSCORED)
    ids = torch.nn.functional.pad(present[:, 1:], (0, 1), value=UNSCORED)
    for row, (place, end) in enumerate(zip(batch.places, ends, strict=False)):
        if end is not None:
            ids[row, place.stop - 1] = end
    return Targets(ids)
