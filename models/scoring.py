"""Scoring a model's outputs against the right ones: labels, next tokens or masked tokens.

Ingest's predictions and surprisal, fine-tuning's validation, and the interventions are scored here.
answer_scores.py does the same for given answers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from attnwh.models.batches import Batch
from attnwh.models.model import Model
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.logits import logits_at
from attnwh.models.network.network import Network

MASKED_SHARE = 0.15
UNSCORED = -100
# The rows of an input's scores. RIGHT is the log-probability of the right output. WRONG is that of a foil or of the
# best other label, and -inf if there is neither.
LOSS, ACCURACY, RIGHT, WRONG = range(4)
CHOICE = ACCURACY  # In the scores of single outputs, this row holds the model's first choice instead.


@dataclass(frozen=True)
class Targets:
    """The right answer for each of a model's outputs, or UNSCORED. `ids` is [batch, token], or [batch] for labels."""

    ids: Tensor

    @property
    def wanted(self) -> Tensor:
        """The outputs whose logits are needed."""
        return self.ids != UNSCORED

    def repeated(self, copies: int) -> Self:
        """Return the targets of a batch that holds this one several times over."""
        return type(self)(torch.cat([self.ids] * copies))

    def from_token(self, start: int) -> Self:
        """Return the targets of a pass that leaves out the tokens before `start`."""
        return type(self)(self.ids[:, start:]) if self.ids.ndim == 2 else self

    def loss(self, logits: Tensor) -> Tensor:
        """Return each sequence's cross-entropy in nats, or 0 if it has no target."""
        return self.by_sequence(self.score_logits([self._wanted_of(logits)]))[LOSS]

    def score_logits(self, logits: Iterable[Tensor], *, choices: bool = True) -> Tensor:
        """Score each output, given the wanted logits in order, in slices [output, choice].

        The result is [LOSS, CHOICE, RIGHT or WRONG, *ids.shape], and 0 for the outputs that are not wanted. CHOICE is
        filled in only with `choices`, and WRONG only for labels.
        """
        wanted, done = self.wanted, 0
        ids = self.ids[wanted]
        # This is allocated first. Small results allocated between the slices would keep their memory from being freed.
        scores = torch.zeros(4, len(ids), device=ids.device)
        for some in logits:
            outputs = slice(done, done + len(some))
            done += len(some)
            right, logprobs = ids[outputs].to(some.device), some.float().log_softmax(1)
            scores[LOSS, outputs] = nats = nll_loss(logprobs, right, reduction="none")
            scores[RIGHT, outputs] = -nats
            if choices:
                scores[CHOICE, outputs] = some.argmax(1)
            if self.ids.ndim == 1:
                scores[WRONG, outputs] = logprobs.scatter(1, right[:, None], -torch.inf).amax(1)
        return scores.new_zeros(4, *wanted.shape).masked_scatter(wanted, scores)

    def score_inputs(self, network: Network, inputs: Inputs) -> Tensor:
        """Run a model and score each input. A language model's logits are never all in memory at once."""
        if self.ids.ndim == 2:
            return self.by_sequence(self.score_logits(logits_at(network, inputs, self.wanted)))
        return self.by_sequence(self.score_logits([self._wanted_of(network.forward(inputs).logits)]))

    def by_sequence(self, output_scores: Tensor) -> Tensor:
        """Combine the scores of single outputs into [LOSS, ACCURACY, RIGHT or WRONG, sequence].

        Loss and accuracy are means over a sequence's targets, and RIGHT is a sum.
        """
        nats, choices, right, wrong = output_scores.reshape(4, len(self.ids), -1)
        ids = self.ids.reshape(len(self.ids), -1)
        count, hits = (ids != UNSCORED).sum(1).clamp(min=1), (choices == ids).sum(1)
        rival = wrong[:, 0] if self.ids.ndim == 1 else torch.full_like(wrong[:, 0], -torch.inf)
        return torch.stack([nats.sum(1) / count, hits / count, right.sum(1), rival])

    def _wanted_of(self, logits: Tensor) -> Tensor:
        return logits[self.wanted.to(logits.device)]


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
