"""Scoring a model's outputs against the right ones: labels, next tokens, masked tokens or given answers.

Ingest's predictions and surprisal, fine-tuning's validation, and every intervention are all scored here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from attnwh.models.answer_inputs import ScoredInput
from attnwh.models.batches import Batch
from attnwh.models.model import Model
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.logits import logits_at
from attnwh.models.network.network import Network

MASKED_SHARE = 0.15
UNSCORED = -100
LOSS, ACCURACY, MARGIN = range(3)  # the rows of a sequence's scores
CHOICE = ACCURACY  # In the scores of single outputs, this row holds the model's first choice instead.


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED. `ids` is [batch, token], or [batch] for labels.

    If there are `foils`, of the same shape, `ids` has the tokens of an answer and `foils` those of the wrong answer.
    """

    ids: Tensor
    foils: Tensor | None = None

    @property
    def wanted(self) -> Tensor:
        """The outputs whose logits are needed."""
        return self.ids != UNSCORED if self.foils is None else (self.ids != UNSCORED) | (self.foils != UNSCORED)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Targets":
        """Apply the same change to the ids and the foils."""
        return Targets(change(self.ids), None if self.foils is None else change(self.foils))

    def loss(self, logits: Tensor) -> Tensor:
        """Return each sequence's cross-entropy in nats, or 0 if it has no target."""
        return self.by_sequence(self.score_logits([self._wanted_of(logits)]))[LOSS]

    def score_logits(self, logits: Iterable[Tensor], *, choices: bool = True) -> Tensor:
        """Score each output, given the wanted logits in order, in slices [output, choice].

        The result is [LOSS, CHOICE or MARGIN, *ids.shape], and 0 for the outputs that are not wanted. CHOICE is filled
        in only with `choices`. The margin is the answer's log-probability minus that of the foil, or for a label minus
        that of the best other label. With neither, it is the answer's log-probability.
        """
        wanted, done = self.wanted, 0
        ids = self.ids[wanted]
        foils = None if self.foils is None else self.foils[wanted]
        # This is allocated first. Small results allocated between the slices would keep their memory from being freed.
        scores = torch.zeros(3, len(ids), device=ids.device)
        for some in logits:
            outputs = slice(done, done + len(some))
            done += len(some)
            right, logprobs = ids[outputs].to(some.device), some.float().log_softmax(1)
            scores[LOSS, outputs] = nats = nll_loss(logprobs, right, reduction="none")
            if choices:
                scores[CHOICE, outputs] = some.argmax(1)
            if foils is not None:
                scores[MARGIN, outputs] = nll_loss(logprobs, foils[outputs].to(some.device), reduction="none") - nats
            elif self.ids.ndim == 1:
                scores[MARGIN, outputs] = -nats - logprobs.scatter(1, right[:, None], -torch.inf).amax(1)
            else:
                scores[MARGIN, outputs] = -nats
        return scores.new_zeros(3, *wanted.shape).masked_scatter(wanted, scores)

    def score_model(self, network: Network, inputs: Inputs) -> Tensor:
        """Run a model and score each output. A language model's logits are never all in memory at once."""
        if self.ids.ndim == 2:
            return self.score_logits(logits_at(network, inputs, self.wanted))
        return self.score_logits([self._wanted_of(network.forward(inputs).logits)])

    def by_sequence(self, output_scores: Tensor) -> Tensor:
        """Combine the scores of single outputs into [LOSS, ACCURACY or MARGIN, sequence].

        Loss and accuracy are means over a sequence's targets. For an answer, the loss is the total, and the accuracy
        is 1 only if every token is right.
        """
        nats, choices, margins = output_scores.reshape(3, len(self.ids), -1)
        ids = self.ids.reshape(len(self.ids), -1)
        count, hits = (ids != UNSCORED).sum(1).clamp(min=1), (choices == ids).sum(1)
        if self.foils is None:
            return torch.stack([nats.sum(1) / count, hits / count, margins.sum(1)])
        return torch.stack([nats.sum(1), hits == count, margins.sum(1)])

    def _wanted_of(self, logits: Tensor) -> Tensor:
        return logits[self.wanted.to(logits.device)]


def answer_targets(batch: Batch, scored: Sequence[ScoredInput]) -> Targets:
    """Return the targets that score each input's answer and foil."""
    both = torch.full((2, *batch.inputs.shape), UNSCORED)
    for row, (each, place) in enumerate(zip(scored, batch.places, strict=True)):
        for targets, tokens in zip(both, (each.answer.ids, each.answer.foil), strict=True):
            targets[row, place][each.first : each.first + len(tokens)] = torch.tensor(tokens, dtype=torch.long)
    return Targets(*both.to(batch.inputs.device))


def mask_tokens(model: Model, batch: Batch, seed: int) -> tuple[Inputs, Targets]:
    """Mask 15% of each sequence's ordinary tokens, and at least one. The choice does not depend on the batch."""
    ids = batch.inputs.tokens.clone()
    targets = torch.full_like(ids, UNSCORED)
    for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
        ordinary = [
            at for at, id in enumerate(ids[row, place].tolist(), place.start) if id not in model.tokenizer.special_ids
        ]
        count = max(1, round(MASKED_SHARE * len(ordinary)))
        chosen = np.random.default_rng([seed, seq]).permutation(ordinary)[:count].tolist()
        targets[row, chosen] = ids[row, chosen]
        ids[row, chosen] = model.tokenizer.original.mask_token_id
    return batch.inputs.with_tokens(ids), Targets(targets)


def next_token_targets(batch: Batch, ends: Sequence[int | None] = ()) -> Targets:
    """Return each token's successor as its target. A sequence's last token gets its entry in `ends`, if it has one."""
    unpadded = batch.inputs.tokens.masked_fill(~batch.inputs.present, UNSCORED)
    ids = torch.nn.functional.pad(unpadded[:, 1:], (0, 1), value=UNSCORED)
    for row, (place, end) in enumerate(zip(batch.places, ends, strict=False)):
        if end is not None:
            ids[row, place.stop - 1] = end
    return Targets(ids)
