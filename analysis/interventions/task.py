"""A run's model on its own task: its labels if it is a classifier, its answers if it has any, else its own loss."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.runs import FirstSequences, ReplaySettings, RunSubset, documents, replay
from attnwh.ingest.encode.batches import Batch, Result, in_batches
from attnwh.ingest.encode.readings import ADDED, Answer, Reading, readings
from attnwh.ingest.extract.outputs import scoring
from attnwh.ingest.extract.outputs.scoring import ACCURACY, MARGIN, Targets
from attnwh.models.loading.tasks import has_decoder
from attnwh.models.model import Model
from attnwh.models.model_ref import ModelRef
from attnwh.models.network.anatomy import Inputs
from attnwh.models.network.network import Network
from attnwh.queries.session import Session
from attnwh.schema import Part, Run
from attnwh.schema.staging import Stage
from attnwh.support import AttnwhError, Doubles
from attnwh.support.settings import WorkerSettings

PART = 128  # sequences between two points at which the work can be resumed
SOURCE = "encoder_"
SCORED = "SELECT seq, expected, answer_ids, foil_ids FROM predictions WHERE run = ? AND expected IS NOT NULL"


@dataclass(frozen=True)
class Trial:
    """A batch of readings with their right answers."""

    readings: list[Reading]
    inputs: Inputs
    targets: Targets
    budget: int  # how many tokens a pass may have

    @property
    def seqs(self) -> list[int]:
        return [reading.seq for reading in self.readings]

    @property
    def sequences(self) -> int:
        """How many sequences it counts for. Of two readings, the foil's counts for none."""
        return sum(bool(reading.answer.ids or not reading.answer.foil) for reading in self.readings)

    @property
    def sides(self) -> list[str]:
        """What the names of each stack's inputs begin with."""
        return [side for side in ("", SOURCE) if f"{side}input_ids" in self.inputs]

    def figures(self, network: Network) -> Tensor:
        """How a model does on each reading, as [LOSS, ACCURACY or MARGIN, reading]."""
        return self.targets.figures(self.targets.judged(network, self.inputs))

    def score(self, network: Network) -> Doubles:
        with torch.inference_mode():
            return self.figures(network).cpu().double().numpy()

    def laid_out(self, values: Callable[[int], NDArray[Any]], otherwise: Tensor, side: str = "") -> Tensor:
        """Each seq's `values` for its stored tokens, as [reading, token]. Padding and answers are as `otherwise`.

        With the `side` SOURCE, those are the tokens of an encoder whose decoder is read.
        """
        own = [r.origins[: r.source_tokens] if side == SOURCE else r.origins[r.source_tokens :] for r in self.readings]
        found = np.concatenate([values(seq)[places] for seq, places in zip(self.seqs, own, strict=True)])
        origins, present = np.concatenate(own), self.inputs[f"{side}attention_mask"].bool()
        stored = present.masked_scatter(present, torch.from_numpy(origins != ADDED).to(present.device))
        return otherwise.masked_scatter(stored, torch.from_numpy(found[origins != ADDED]).to(otherwise))


class Task:
    def __init__(
        self,
        session: Session,
        run: Run,
        settings: FirstSequences,
        replaying: ReplaySettings,
        workers: WorkerSettings | None = None,
    ) -> None:
        self.run, self.replaying = run, replaying
        self.seed = settings.seed if isinstance(settings, RunSubset) else 0  # of the tokens that are masked
        self.labels, self.answers = dict[int, int](), dict[int, Answer]()
        self._ref = ModelRef(
            replay.model_of(run, replaying.for_directing(workers or WorkerSettings())),
            replay.model_settings(run, replaying),
        )
        docs, scored = documents(session, run), session.rows(SCORED, [run.name])
        if self.model.classifies:
            names = self.model.labels
            self.labels = {row["seq"]: names.index(row["expected"]) for row in scored}
            if not (docs := {seq: doc for seq, doc in docs.items() if seq in self.labels}):
                raise AttnwhError(f"Run {run.name!r} has no labels to score against. Ingest a labelled corpus.")
        elif self.model.predicts_tokens:
            self.answers = {row["seq"]: Answer(row["answer_ids"], row["foil_ids"] or ()) for row in scored}
        else:
            raise AttnwhError(
                f"{self.model.name} is neither a classifier nor a masked or causal language model, "
                "so it has no score here. Train a classifier with `attnwh finetune`"
                f"{', or ingest with --stack decoder or cross' * has_decoder(self.network.model.config)}."
            )
        self.docs = dict(list(docs.items())[: settings.limit])  # of the sequences that are scored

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
        """Without answers, a decoder's target stands for one: its margin is ln p(target)."""
        return bool(self.labels or self.answers or self.network.decodes)

    def only(self, seqs: Collection[int]) -> "Task":
        """The task on some of its sequences."""
        other = copy.copy(self)
        other.docs = {seq: self.docs[seq] for seq in seqs}
        other.labels = {seq: self.labels[seq] for seq in seqs if self.labels}
        other.answers = {seq: self.answers[seq] for seq in seqs if self.answers}
        return other

    def first_tokens(self) -> "Task":
        """The task with each answer and foil cut to a token, so that a sequence has one reading, and none longer."""
        other = copy.copy(self)
        other.answers = {seq: Answer(answer.ids[:1], answer.foil[:1]) for seq, answer in self.answers.items()}
        return other

    def pieces(self) -> list["Task"]:
        """The task in pieces that are small enough to send to a worker."""
        return [self.only(seqs) for seqs in chunked(self.docs, PART)]

    def remaining(self, stage: Stage) -> list[tuple[Part, "Task"]]:
        """The pieces that a stage does not have yet, each with its part."""
        parts = ((stage.part(f"{number:06d}"), piece) for number, piece in enumerate(self.pieces()))
        return [(part, piece) for part, piece in parts if not part.done]

    def trials(self, work: Callable[[Trial], Result]) -> Iterator[tuple[list[int], Result]]:
        """Do `work` on the readings, a batch at a time. Gives the seq of each with the result."""
        for shard in replay.inputs(self.run, self.docs):
            own = (readings(self.model, seq, stored, self.answers.get(seq, Answer())) for seq, stored in shard.items())
            every = dict(enumerate(reading for some in own for reading in some))
            tried = partial(self._tried, every, work)
            for batch, result in in_batches(self.network, every, self.replaying.batch_tokens, tried):
                yield [every[number].seq for number in batch.seqs], result

    def totals(self, work: Callable[[Trial], NDArray[Any]]) -> NDArray[Any]:
        """What `work` gives, [..., reading], added up to [..., sequence] in the order of `docs`."""
        sums: dict[int, Any] = defaultdict(int)
        for seqs, found in self.trials(work):
            for row, seq in enumerate(seqs):
                sums[seq] += found[..., row]
        return np.stack([sums[seq] for seq in self.docs], axis=-1)

    def scores(self, work: Callable[[Trial], NDArray[Any]]) -> NDArray[Any]:
        """The `totals` of figures, [..., figure, sequence], with the two that do not simply add up put right."""
        found = self.totals(work)
        if self.has_foils:
            found[..., ACCURACY, :] = found[..., MARGIN, :] > 0
        if not self.has_margins:
            found[..., MARGIN, :] = np.nan
        return found

    def _tried(self, every: dict[int, Reading], work: Callable[[Trial], Result], batch: Batch) -> Result:
        own = [every[number] for number in batch.seqs]
        batch, inputs = replace(batch, seqs=[reading.seq for reading in own]), batch.inputs
        if self.labels:
            targets = Targets(torch.tensor([self.labels[seq] for seq in batch.seqs], device=self.network.device))
        elif self.answers:
            targets = scoring.answered(batch, own)
        elif self.network.causal:
            targets = scoring.next_tokens(batch, [reading.end_id for reading in own])
        else:
            inputs, targets = scoring.masked(self.model, batch, self.seed)
        return work(Trial(own, inputs, targets, batch.budget))
