"""The task on which interventions score a run's model.

A classifier is scored on the run's labels. A language model is scored on the run's answers if it has any, and otherwise
on its ordinary loss. With the metric `kl`, either is scored against its own intact output.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray

from attnwh.analysis.interventions.settings import Metric, MetricSettings, TaskSettings
from attnwh.analysis.interventions.trial import Trial
from attnwh.analysis.runs import documents, replay
from attnwh.models import scoring
from attnwh.models.answer_inputs import AnswerTokens, Options, ScoredInput, scored_inputs
from attnwh.models.answer_scores import Answers, Divergence, next_token
from attnwh.models.batches import Batch, Result, in_batches
from attnwh.models.loading.tasks import has_decoder
from attnwh.models.model import Model
from attnwh.models.model_ref import ModelRef
from attnwh.models.network.network import Network
from attnwh.models.scoring import ACCURACY, LOSS, RIGHT, WRONG, Targets
from attnwh.queries.session import Session
from attnwh.schema import PartWriter, Run
from attnwh.schema.staging import Stage
from attnwh.support import AttnwhError, Doubles, Row
from attnwh.support.settings import Seeded, WorkerSettings

PART = 128  # sequences between two points at which the work can be resumed
SCORED = """
    SELECT
        seq, expected, coalesce(answer_options, [answer_ids]) AS answers,
        coalesce(foil_options, if(foil_ids IS NULL, [], [foil_ids])) AS foils
    FROM predictions WHERE run = ? AND expected IS NOT NULL"""
# What some work finds for each row: scores [..., score, row], and numbers [..., row] to be added up by sequence.
Found = tuple[Doubles, NDArray[Any]]


class Task:
    """A run's model, and the sequences with right answers on which it is scored."""

    def __init__(
        self, session: Session, run: Run, settings: TaskSettings, workers: WorkerSettings | None = None
    ) -> None:
        self.run, self.batch_tokens = run, settings.batch_tokens
        self.seed = settings.seed if isinstance(settings, Seeded) else 0  # for choosing the tokens to mask
        self.metric: Metric = settings.metric if isinstance(settings, MetricSettings) else "margin"
        self.labels: dict[int, int] = {}
        self.answers: dict[int, AnswerTokens] = {}
        self._totals: dict[int, Doubles] = {}
        self._ref = ModelRef(
            replay.model_of(run, settings.for_coordinator(workers or WorkerSettings())),
            replay.model_settings(run, settings),
        )
        docs = documents(session, run)
        self._read_right_answers(session.rows(SCORED, [run.name]))
        if self.labels:
            docs = {seq: doc for seq, doc in docs.items() if seq in self.labels}
        self.docs = dict(list(docs.items())[: settings.limit])  # the document of each sequence that is scored

    def _read_right_answers(self, scored: list[Row]) -> None:
        if self.model.classifies:
            if self.metric != "kl":
                self.labels = {row["seq"]: self.model.labels.index(row["expected"]) for row in scored}
                if not self.labels:
                    raise AttnwhError(
                        f"Run {self.run.name!r} has no labels to score against. Ingest a labelled corpus."
                    )
        elif self.model.predicts_tokens:
            # An output that --generate wrote has an expected text, and no answer to score.
            answered = (row for row in scored if row["answers"] != [None])
            self.answers = {row["seq"]: AnswerTokens(row["answers"], row["foils"]) for row in answered}
            if self.metric == "kl":
                self.answers = self.first_tokens().answers
        else:
            remedy = (
                "Train a classifier with `attnwh finetune`" if self.model.modality == "text" else "Use a classifier"
            )
            alternative = ", or ingest with --stack decoder or cross" if has_decoder(self.network.model.config) else ""
            raise AttnwhError(
                f"{self.model.name} is neither a classifier nor a masked or causal language model, "
                f"so its output cannot be scored. {remedy}{alternative}."
            )

    @property
    def model(self) -> Model:
        return self._ref.model

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def has_foils(self) -> bool:
        return any(answer.wrong for answer in self.answers.values())

    @property
    def has_metric(self) -> bool:
        """Whether the metric is defined. Without answers, a decoder's margin is its target's log-probability."""
        if self.metric == "kl" and (self.model.classifies or self.network.causal):
            return True
        return bool(self.labels or self.answers or self.network.decodes)

    def require_metric(self) -> None:
        if not self.has_metric:
            needless = " --metric kl needs none." if self.network.causal else ""
            raise AttnwhError(
                f"Run {self.run.name!r} has no answers to measure the {self.metric} on. "
                f"Ingest it with --answer-column.{needless}"
            )

    def only(self, seqs: Collection[int]) -> "Task":
        """Return the task on some of its sequences."""
        other = copy.copy(self)
        other.docs = {seq: self.docs[seq] for seq in seqs}
        other.labels = {seq: self.labels[seq] for seq in seqs if self.labels}
        other.answers = {seq: self.answers[seq] for seq in seqs if self.answers}
        return other

    def first_tokens(self) -> "Task":
        """Return the task with each option cut to one token, so that each sequence is one unextended input."""

        def cut(options: Options) -> Options:
            return [[first] for first in dict.fromkeys(ids[0] for ids in options)]

        other = copy.copy(self)
        other.answers = {seq: AnswerTokens(cut(each.right), cut(each.wrong)) for seq, each in self.answers.items()}
        return other

    def pieces(self) -> list["Task"]:
        """Split the task into pieces that are small enough to send to a worker."""
        return [self.only(seqs) for seqs in chunked(self.docs, PART)]

    def remaining(self, stage: Stage) -> list[tuple[PartWriter, "Task"]]:
        """List the pieces whose results have not been written yet, each with the place to write them."""
        parts = ((stage.part(f"{number:06d}"), piece) for number, piece in enumerate(self.pieces()))
        return [(part, piece) for part, piece in parts if not part.done]

    def for_slopes(self, score: Callable[[Trial], Doubles]) -> "Task":
        """Return the task with what `Trial.objective` needs. `score` gives [point, score, row] at the slopes' points.

        If a list's options lie in several rows, the slope of its margin needs their total, which takes a pass first.
        """
        sides = (side for answer in self.answers.values() for side in (answer.right, answer.wrong))
        if self.metric != "margin" or not any(len(side) > 1 and max(map(len, side)) > 1 for side in sides):
            return self
        other = copy.copy(self)
        other._totals = dict(zip(self.docs, np.moveaxis(self.scores(score), -1, 0), strict=True))
        return other

    def trials(self, work: Callable[[Trial], Result]) -> Iterator[tuple[list[ScoredInput], Result]]:
        """Call `work` on each batch of the task. Yield the batch's rows, and the result."""
        for shard in replay.inputs(self.run, self.docs):
            rows: list[ScoredInput] = []
            for seq, stored in shard.items():
                rows += scored_inputs(self.model, seq, stored, self.answers.get(seq, AnswerTokens()))
            on_batch = partial(self._run_trial, rows, work)
            for batch, result in in_batches(self.network, dict(enumerate(rows)), self.batch_tokens, on_batch):
                yield [rows[number] for number in batch.seqs], result

    def by_sequence(self, work: Callable[[Trial], Found]) -> Iterator[tuple[int, Doubles, NDArray[Any]]]:
        """Yield each seq with its scores [..., score] and its sums, as soon as `work` has been given all its rows."""
        unfinished: dict[int, tuple[Doubles, NDArray[Any], int]] = {}
        for rows, (all_scores, all_sums) in self.trials(work):
            for number, row in enumerate(rows):
                scores, sums, count = all_scores[..., number].copy(), all_sums[..., number].copy(), 1
                if row.seq in unfinished:
                    earlier_scores, earlier_sums, earlier = unfinished.pop(row.seq)
                    scores, sums, count = _merged(earlier_scores, scores), earlier_sums + sums, earlier + 1
                if count < row.count:
                    unfinished[row.seq] = scores, sums, count
                else:
                    yield row.seq, self._finished(scores), sums

    def scores_and_sums(self, work: Callable[[Trial], Found]) -> Found:
        """Like `by_sequence`, as two arrays whose last axis is the sequence, in the order of `docs`."""
        found = {seq: (scores, sums) for seq, scores, sums in self.by_sequence(work)}
        scores, sums = zip(*map(found.__getitem__, self.docs), strict=True)
        return np.stack(scores, axis=-1), np.stack(sums, axis=-1)

    def scores(self, work: Callable[[Trial], Doubles]) -> Doubles:
        """Combine the scores that `work` gives for each row into [..., score, sequence]."""
        return self.scores_and_sums(lambda trial: (work(trial), np.empty((0, len(trial.rows)))))[0]

    def sums(self, work: Callable[[Trial], NDArray[Any]]) -> NDArray[Any]:
        """Add up what `work` gives for each row, [..., row], to [..., sequence]."""
        return self.scores_and_sums(lambda trial: (np.empty((0, 4, len(trial.rows))), work(trial)))[1]

    def _finished(self, scores: Doubles) -> Doubles:
        """With foils, a sequence is right if its margin is positive. What the task does not define becomes NaN."""
        if self.metric == "kl":
            scores[..., [LOSS, ACCURACY]] = np.nan
        elif self.answers:
            scores[..., LOSS] = -scores[..., RIGHT]
            if self.has_foils:
                scores[..., ACCURACY] = scores[..., RIGHT] > scores[..., WRONG]
        elif not self.has_metric:
            scores[..., RIGHT] = np.nan
        return scores

    def _run_trial(self, all_rows: list[ScoredInput], work: Callable[[Trial], Result], batch: Batch) -> Result:
        rows = [all_rows[number] for number in batch.seqs]
        batch, inputs, device = replace(batch, seqs=[row.seq for row in rows]), batch.inputs, self.network.device
        targets: Targets | Answers | Divergence
        if self.metric == "kl":
            every_row = torch.ones(len(rows), dtype=torch.bool, device=device)
            wanted = every_row if self.model.classifies else next_token(batch, rows)
            targets = Divergence.from_output_of(self.network, inputs, wanted)
        elif self.labels:
            targets = Targets(torch.tensor([self.labels[seq] for seq in batch.seqs], device=device))
        elif self.answers:
            targets = Answers.of(batch, rows)
        elif self.network.causal:
            targets = scoring.next_token_targets(batch, [row.end_id for row in rows])
        else:
            inputs, targets = scoring.mask_tokens(self.model, batch, self.seed)
        totals = np.stack([self._totals[seq] for seq in batch.seqs], axis=-1) if self._totals else None
        return work(Trial(rows, inputs, targets, self.network.with_files, batch.budget, self.metric, totals))


def _merged(a: Doubles, b: Doubles) -> Doubles:
    """Combine the scores of two rows of one sequence, which hold different options of its answer and foil."""
    merged: Doubles = np.logaddexp(a, b)
    merged[..., ACCURACY] = np.maximum(a[..., ACCURACY], b[..., ACCURACY])
    return merged
