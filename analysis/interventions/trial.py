"""One batch of a task, and the metrics that are made from its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.interventions.settings import Metric
from attnwh.models.answer_inputs import ADDED, ScoredInput
from attnwh.models.answer_scores import NEGLIGIBLE, Answers, Divergence
from attnwh.models.batches import Tokens
from attnwh.models.media.reader import Files
from attnwh.models.network.anatomy import nearly_equal
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.models.network.shortcuts import cache_prefix
from attnwh.models.scoring import LOSS, RIGHT, WRONG, Targets
from attnwh.support import AttnwhError, Doubles

ByToken = Mapping[int, NDArray[Any]]  # for each seq, one value for each of its stored tokens


def measured(scores: Doubles, metric: Metric) -> Doubles:
    """Turn scores [..., score, sequence] into a metric. The scores for `kl` are those of a `Divergence`."""
    right, wrong = scores[..., RIGHT, :], scores[..., WRONG, :]
    if metric == "probability":
        return np.asarray(np.exp(right) - np.exp(wrong))
    return np.asarray(right - np.where(np.isneginf(wrong), 0, wrong))


def require_finite(*found: NDArray[Any]) -> None:
    if not all(np.isfinite(each).all() for each in found):
        raise AttnwhError("The model gave a number that is not finite. Ingest both runs with --dtype float32.")


def same_scores(a: Doubles, b: Doubles, network: Network) -> bool:
    """Say whether two passes gave the same scores, but for rounding."""

    def comparable(scores: Doubles) -> Tensor:
        chosen = scores[[LOSS, RIGHT, WRONG]]
        return torch.from_numpy(np.where(np.isinf(chosen), 0, chosen)).to(network.model.dtype)

    return nearly_equal(comparable(a), comparable(b))


@dataclass(frozen=True)
class Trial:
    """One batch of a task's inputs, with their right answers."""

    rows: list[ScoredInput]
    inputs: Inputs
    targets: Targets | Answers | Divergence
    with_files: Callable[[Inputs, Sequence[Files]], Inputs]  # the method of the task's network
    budget: int  # how many tokens a pass may have
    metric: Metric = "margin"
    totals: Doubles | None = None  # see `Task.for_slopes`. For each row, its sequence's scores: [point, score, row].
    start: int = 0  # the first token that a pass computes
    cache: Any = None  # of the tokens before that

    @property
    def seqs(self) -> list[int]:
        return [row.seq for row in self.rows]

    @property
    def sequences(self) -> int:
        """How many sequences the batch counts for in a progress bar. Each is counted with its first row."""
        return sum(row.number == 0 for row in self.rows)

    def score_tensor(self, network: Network) -> Tensor:
        """Score a model on each row, as [LOSS, ACCURACY, RIGHT or WRONG, row]. The result can be differentiated."""
        inputs = self.inputs.continued_from(self.start, self.cache) if self.start else self.inputs
        return self.targets.from_token(self.start).score_inputs(network, inputs)

    def score(self, network: Network) -> Doubles:
        with torch.inference_mode():
            return as_doubles(self.score_tensor(network))

    def objective(self, scores: Tensor, point: int = 0) -> Tensor:
        """Return a number for each row, such that the slopes of a sequence's rows add up to that of its metric."""
        sides = scores[[RIGHT, WRONG]]
        if self.metric != "probability":
            # The slope of ln(p + q) is (dp + dq) / (p + q), so each row is divided by its sequence's total.
            whole = scores.detach() if self.totals is None else torch.from_numpy(self.totals[point]).to(scores)
            sides = sides - whole[[RIGHT, WRONG]].clamp(min=NEGLIGIBLE)
        return sides[0].exp() - sides[1].exp()

    def scored_tokens(self, network: Network) -> Tensor:
        """Mark the tokens whose final states give the scores, [row, token].

        A classifier is assumed to read its last token or, unless it is causal, its first.
        """
        if self.targets.wanted.ndim == 2:
            return self.targets.wanted
        present = self.inputs.present
        count = present.cumsum(1)
        last = count == count[:, -1:]
        return present & (last if network.causal else last | (count == 1))

    def first_scored(self, network: Network) -> int:
        return int(self.scored_tokens(network).int().argmax(1).min())

    def continued(self, network: Network, start: int) -> "Trial":
        """Return the trial with the tokens before `start` computed once and for all. The model must be causal."""
        return replace(self, start=start, cache=cache_prefix(network, self.inputs, start)) if start else self

    def first_difference(self, other: "Trial", at: Tensor | None = None) -> int:
        """Find the first token, among those that `at` marks, whose state can differ in a causal model."""
        differs = self.inputs.differs_from(other.inputs).cumsum(1) > 0
        return int((differs if at is None else differs & at.bool()).any(0).int().argmax())

    def with_inputs(self, others: Mapping[int, Tokens]) -> "Trial":
        """Return the trial with each seq's other tokens and files. Its answers and its padding stay as they are."""
        ids = {seq: np.array(others[seq].token_ids) for seq in self.seqs}
        inputs = self.inputs.with_tokens(self._scatter(ids, self.inputs.tokens, in_source=False))
        if source := self.inputs.source:
            inputs = inputs.with_source(source.with_tokens(self._scatter(ids, source.tokens, in_source=True)))
        return replace(self, inputs=self.with_files(inputs, [others[seq].files for seq in self.seqs]))

    def marked(self, marks: ByToken, *, in_source: bool) -> Tensor:
        """Lay out a true or false for each stored token as [row, position]. Answers and padding are false."""
        return self._scatter(marks, torch.zeros_like(self.present(in_source=in_source)), in_source=in_source)

    def places(self) -> Tensor:
        """Give each position its place among the stored tokens of its stack. Answers and padding get ADDED."""
        numbers = {row.seq: np.arange(max(row.origins) + 1) - row.source_tokens for row in self.rows}
        return self._scatter(numbers, torch.full_like(self.inputs.tokens, ADDED), in_source=False)

    def present(self, *, in_source: bool) -> Tensor:
        return self.inputs.source.present if in_source and self.inputs.source else self.inputs.present

    def _scatter(self, values: ByToken, default: Tensor, *, in_source: bool) -> Tensor:
        """Return `default` [row, position] with `values` at the positions of the stored tokens.

        With `in_source`, the positions are the encoder's rather than the decoder's.
        """
        by_row = [
            row.origins[: row.source_tokens] if in_source else row.origins[row.source_tokens :] for row in self.rows
        ]
        in_order = np.concatenate([values[seq][origins] for seq, origins in zip(self.seqs, by_row, strict=True)])
        is_stored = np.concatenate(by_row) != ADDED
        present = self.present(in_source=in_source)
        positions = present.masked_scatter(present, torch.from_numpy(is_stored).to(present.device))
        return default.masked_scatter(positions, torch.from_numpy(in_order[is_stored]).to(default))


def as_doubles(tensor: Tensor) -> Doubles:
    return tensor.detach().cpu().double().numpy()
