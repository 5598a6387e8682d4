"""The task on which interventions score a run's model.

A classifier is scored on the run's labels. A language model is scored on the run's answers if it has any, and otherwise
on its ordinary loss.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.interventions.settings import TaskSettings
from attnwh.analysis.runs import RunSubset, documents, replay
from attnwh.models import scoring
from attnwh.models.answer_inputs import ADDED, AnswerTokens, ScoredInput, scored_inputs
from attnwh.models.batches import Batch, Result, in_batches
from attnwh.models.loading.tasks import has_decoder
from attnwh.models.model import Model
from attnwh.models.model_ref import ModelRef
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.models.scoring import ACCURACY, MARGIN, Targets
from attnwh.queries.session import Session
from attnwh.schema import PartWriter, Run
from attnwh.schema.staging import Stage
from attnwh.support import AttnwhError, Doubles
from attnwh.support.settings import WorkerSettings

PART = 128  # sequences between two points at which the work can be resumed
SCORED = "SELECT seq, expected, answer_ids, foil_ids FROM predictions WHERE run = ? AND expected IS NOT NULL"
ByToken = Mapping[int, NDArray[Any]]  # for each seq, one value for each of its stored tokens


@dataclass(frozen=True)
class Trial:
    """One batch of a task's inputs, with their right answers."""

    rows: list[ScoredInput]
    inputs: Inputs
    targets: Targets
    budget: int  # how many tokens a pass may have

    @property
    def seqs(self) -> list[int]:
        return [row.seq for row in self.rows]

    @property
    def sequences(self) -> int:
        """How many sequences the batch counts for in a progress bar. A row that scores only a foil does not count."""
        return sum(bool(row.answer.ids or not row.answer.foil) for row in self.rows)

    def score_tensor(self, network: Network) -> Tensor:
        """Score a model on each row, as [LOSS, ACCURACY or MARGIN, row]. The result can be differentiated."""
        return self.targets.by_sequence(self.targets.score_model(network, self.inputs))

    def score(self, network: Network) -> Doubles:
        with torch.inference_mode():
            return self.score_tensor(network).cpu().double().numpy()

    def with_tokens(self, ids: ByToken) -> "Trial":
        """Return the trial with other ids for the stored tokens. Its answers and its padding stay as they are."""
        inputs = self.inputs.with_tokens(self._scatter(ids, self.inputs.tokens, in_source=False))
        if source := self.inputs.source:
            inputs = inputs.with_source(source.with_tokens(self._scatter(ids, source.tokens, in_source=True)))
        return replace(self, inputs=inputs)

    def marked(self, marks: ByToken, *, in_source: bool) -> Tensor:
        """Lay out a true or false for each stored token as [row, position]. Answers and padding are false."""
        return self._scatter(marks, torch.zeros_like(self._present(in_source)), in_source=in_source)

    def _present(self, in_source: bool) -> Tensor:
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
        present = self._present(in_source)
        positions = present.masked_scatter(present, torch.from_numpy(is_stored).to(present.device))
        return default.masked_scatter(positions, torch.from_numpy(in_order[is_stored]).to(default))


class Task:
    """A run's model, and the sequences with right answers on which it is scored."""

    def __init__(
        self, session: Session, run: Run, settings: TaskSettings, workers: WorkerSettings | None = None
    ) -> None:
        self.run, self.settings = run, settings
        self.seed = settings.seed if isinstance(settings, RunSubset) else 0  # for choosing the tokens to mask
        self.labels: dict[int, int] = {}
        self.answers: dict[int, AnswerTokens] = {}
        self._ref = ModelRef(
            replay.model_of(run, settings.for_coordinator(workers or WorkerSettings())),
            replay.model_settings(run, settings),
        )
        docs, scored = documents(session, run), session.rows(SCORED, [run.name])
        if self.model.classifies:
            names = self.model.labels
            self.labels = {row["seq"]: names.index(row["expected"]) for row in scored}
            docs = {seq: doc for seq, doc in docs.items() if seq in self.labels}
            if not docs:
                raise AttnwhError(f"Run {run.name!r} has no labels to score against. Ingest a labelled corpus.")
        elif self.model.predicts_tokens:
            self.answers = {row["seq"]: AnswerTokens(row["answer_ids"], row["foil_ids"] or ()) for row in scored}
        else:
            alternative = ", or ingest with --stack decoder or cross" if has_decoder(self.network.model.config) else ""
            raise AttnwhError(
                f"{self.model.name} is neither a classifier nor a masked or causal language model, "
                f"so its output cannot be scored. Train a classifier with `attnwh finetune`{alternative}."
            )
        self.docs = dict(list(docs.items())[: settings.limit])  # the document of each sequence that is scored

    @property
    def model(self) -> Model:
        return self._ref.model

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def has_foils(self) -> bool:
        return any(answer.foil for answer in self.answers.values())

    @property
    def has_margins(self) -> bool:
        """Whether sequences have a margin. Without answers, a decoder's margin is its target's log-probability."""
        return bool(self.labels or self.answers or self.network.decodes)

    def only(self, seqs: Collection[int]) -> "Task":
        """Return the task on some of its sequences."""
        other = copy.copy(self)
        other.docs = {seq: self.docs[seq] for seq in seqs}
        other.labels = {seq: self.labels[seq] for seq in seqs if self.labels}
        other.answers = {seq: self.answers[seq] for seq in seqs if self.answers}
        return other

    def first_tokens(self) -> "Task":
        """Return the task with each answer and foil cut to one token, so that each sequence is one unextended input."""
        other = copy.copy(self)
        other.answers = {seq: AnswerTokens(answer.ids[:1], answer.foil[:1]) for seq, answer in self.answers.items()}
        return other

    def pieces(self) -> list["Task"]:
        """Split the task into pieces that are small enough to send to a worker."""
        return [self.only(seqs) for seqs in chunked(self.docs, PART)]

    def remaining(self, stage: Stage) -> list[tuple[PartWriter, "Task"]]:
        """List the pieces whose results have not been written yet, each with the place to write them."""
        parts = ((stage.part(f"{number:06d}"), piece) for number, piece in enumerate(self.pieces()))
        return [(part, piece) for part, piece in parts if not part.done]

    def trials(self, work: Callable[[Trial], Result]) -> Iterator[tuple[list[int], Result]]:
        """Call `work` on each batch of the task. Yield the seq of each of its rows, and the result."""
        for shard in replay.inputs(self.run, self.docs):
            rows: list[ScoredInput] = []
            for seq, stored in shard.items():
                rows += scored_inputs(self.model, seq, stored, self.answers.get(seq, AnswerTokens()))
            on_batch = partial(self._run_trial, rows, work)
            for batch, result in in_batches(self.network, dict(enumerate(rows)), self.settings.batch_tokens, on_batch):
                yield [rows[number].seq for number in batch.seqs], result

    def totals(self, work: Callable[[Trial], NDArray[Any]]) -> NDArray[Any]:
        """Add up what `work` gives for each row, [..., row], to [..., sequence] in the order of `docs`."""
        sums: dict[int, Any] = defaultdict(int)
        for seqs, found in self.trials(work):
            for row, seq in enumerate(seqs):
                sums[seq] += found[..., row]
        return np.stack([sums[seq] for seq in self.docs], axis=-1)

    def scores(self, work: Callable[[Trial], NDArray[Any]]) -> NDArray[Any]:
        """Like `totals`, for scores [..., LOSS, ACCURACY or MARGIN, sequence].

        With foils, a sequence is right if its margin is positive. A task without margins gets NaN for them.
        """
        found = self.totals(work)
        if self.has_foils:
            found[..., ACCURACY, :] = found[..., MARGIN, :] > 0
        if not self.has_margins:
            found[..., MARGIN, :] = np.nan
        return found

    def _run_trial(self, all_rows: list[ScoredInput], work: Callable[[Trial], Result], batch: Batch) -> Result:
        rows = [all_rows[number] for number in batch.seqs]
        batch, inputs = replace(batch, seqs=[row.seq for row in rows]), batch.inputs
        if self.labels:
            targets = Targets(torch.tensor([self.labels[seq] for seq in batch.seqs], device=self.network.device))
        elif self.answers:
            targets = scoring.answer_targets(batch, rows)
        elif self.network.causal:
            targets = scoring.next_token_targets(batch, [row.end_id for row in rows])
        else:
            inputs, targets = scoring.mask_tokens(self.model, batch, self.seed)
        return work(Trial(rows, inputs, targets, batch.budget))
