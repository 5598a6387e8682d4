"""Scoring a language model on given answers, or on how far its next-token distribution has moved.

Both classes here can stand in for a `Targets`: they say which outputs are wanted, and give the scores of each input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from attnwh.models.answer_inputs import ScoredInput
from attnwh.models.batches import Batch
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.logits import logits_at
from attnwh.models.network.network import Network
from attnwh.models.scoring import UNSCORED

NEGLIGIBLE = -1e30  # a log-probability that adds nothing to a sum. Unlike -inf, it gives no NaN in a gradient.


@dataclass(frozen=True)
class Answers:
    """The options that are scored on each input of a batch. Those of one input have equally many tokens."""

    wanted: Tensor  # [batch, token], true for the outputs that predict a token of the options
    ids: Tensor  # [batch, place in the option, option], padded with UNSCORED
    is_foil: Tensor  # [batch, option]

    @classmethod
    def of(cls, batch: Batch, scored: Sequence[ScoredInput]) -> Self:
        options = [np.array(each.answer.options).T for each in scored]
        ids = np.full((len(scored), *np.max([each.shape for each in options], axis=0)), UNSCORED)
        wanted = np.zeros(batch.inputs.shape, bool)
        for row, (each, place) in enumerate(zip(scored, batch.places, strict=True)):
            tokens, count = options[row].shape
            ids[row, :tokens, :count] = options[row]
            wanted[row, place][each.first : each.first + tokens] = True
        is_foil = np.arange(ids.shape[2]) >= np.array([[len(each.answer.right)] for each in scored])
        return cls(*(torch.from_numpy(array).to(batch.inputs.device) for array in (wanted, ids, is_foil)))

    def repeated(self, copies: int) -> Self:
        return type(self)(*(torch.cat([tensor] * copies) for tensor in (self.wanted, self.ids, self.is_foil)))

    def from_token(self, start: int) -> Self:
        return replace(self, wanted=self.wanted[:, start:])

    def score_options(self, network: Network, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return each option's log-probability, [batch, option], and the model's first choices, [batch, place]."""
        is_scored = self.ids[:, :, 0] != UNSCORED
        ids, done = self.ids[is_scored], 0
        logprobs, choices = torch.zeros(ids.shape, device=ids.device), torch.zeros_like(ids[:, 0])
        for some in logits_at(network, inputs, self.wanted):
            outputs = slice(done, done + len(some))
            done += len(some)
            logprobs[outputs] = some.float().log_softmax(1).gather(1, ids[outputs].clamp(min=0).to(some.device))
            choices[outputs] = some.argmax(1)
        by_place = logprobs.new_zeros(self.ids.shape).masked_scatter(is_scored[:, :, None], logprobs)
        return by_place.sum(1), self.ids[:, :, 0].masked_scatter(is_scored, choices)

    def score_inputs(self, network: Network, inputs: Inputs) -> Tensor:
        """Return [LOSS, ACCURACY, RIGHT or WRONG, input]. An input is accurate if the model would write an answer."""
        logprobs, choices = self.score_options(network, inputs)
        exists = self.ids[:, 0] != UNSCORED
        is_answer = exists & ~self.is_foil
        right, wrong = _total(logprobs, is_answer), _total(logprobs, exists & self.is_foil)
        is_chosen = (self.ids == choices[:, :, None]).all(1)
        return torch.stack([-right, (is_chosen & is_answer).any(1), right, wrong])


def _total(logprobs: Tensor, chosen: Tensor) -> Tensor:
    """Return the log-probability of any of the `chosen` options, which is -inf if there are none."""
    return logprobs.where(chosen, NEGLIGIBLE).logsumexp(1).where(chosen.any(1), -torch.inf)


@dataclass(frozen=True)
class Divergence:
    """Scores an input by how far the model's output is from a reference, as a Kullback-Leibler divergence in nats."""

    wanted: Tensor  # [batch, token], true for one token of each input. For a classifier, [batch].
    reference: Tensor  # log-probabilities, [batch, token or label]

    @classmethod
    def from_output_of(cls, network: Network, inputs: Inputs, wanted: Tensor) -> Self:
        with torch.no_grad():
            return cls(wanted, _distribution(network, inputs, wanted))

    def repeated(self, copies: int) -> Self:
        return type(self)(torch.cat([self.wanted] * copies), torch.cat([self.reference] * copies))

    def from_token(self, start: int) -> Self:
        return replace(self, wanted=self.wanted[:, start:]) if self.wanted.ndim == 2 else self

    def score_inputs(self, network: Network, inputs: Inputs) -> Tensor:
        """Return [LOSS, ACCURACY, RIGHT or WRONG, input], with minus the divergence as RIGHT.

        The loss and the accuracy are those of the reference's first choice.
        """
        logprobs, choice = _distribution(network, inputs, self.wanted), self.reference.argmax(1)
        closeness = (self.reference.exp() * (logprobs - self.reference)).sum(1)
        loss, agrees = -logprobs.gather(1, choice[:, None])[:, 0], logprobs.argmax(1) == choice
        return torch.stack([loss, agrees, closeness, torch.full_like(closeness, -torch.inf)])


def _distribution(network: Network, inputs: Inputs, wanted: Tensor) -> Tensor:
    logits = torch.cat([*logits_at(network, inputs, wanted)]) if wanted.ndim == 2 else network.forward(inputs).logits
    return logits.float().clamp(min=NEGLIGIBLE).log_softmax(1).to(wanted.device)


def next_token(batch: Batch, scored: Sequence[ScoredInput]) -> Tensor:
    """Mark the output of each input that predicts the answer's first token, or the token after the text."""
    wanted = torch.zeros(batch.inputs.shape, dtype=torch.bool)
    for row, (each, place) in enumerate(zip(scored, batch.places, strict=True)):
        wanted[row, place.start + each.first] = True
    return wanted.to(batch.inputs.device)
