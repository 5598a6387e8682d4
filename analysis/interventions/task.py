"""A run's model on its own task: its labels if it is a classifier, else its language-model loss."""

import copy
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.analysis.runs import ReplaySettings, RunSubset, documents, replay
from attnwh.ingest.encode.batches import Batch, Result
from attnwh.ingest.extract.outputs import scoring
from attnwh.ingest.extract.outputs.scoring import Targets
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.model_ref import ModelRef
from attnwh.ingest.model.network.network import Network
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError
from attnwh.support.settings import WorkerSettings


@dataclass(frozen=True)
class Trial:
    """A batch with its right answers."""

    seqs: list[int]
    inputs: dict[str, Tensor]
    targets: Targets

    def loss(self, output: Any) -> Tensor:
        return self.targets.loss(output.logits)

    def score(self, network: Network) -> NDArray[np.float32]:
        """How a model does on each sequence, as [loss or accuracy, sequence]."""
        return torch.stack(list(map(self.targets.means, self.targets.outcomes(network, self.inputs)))).cpu().numpy()


class Task:
    def __init__(
        self,
        session: Session,
        run: Run,
        settings: RunSubset,
        replaying: ReplaySettings,
        workers: WorkerSettings | None = None,
    ) -> None:
        self.run, self.seed, self.replaying, self.labels = run, settings.seed, replaying, dict[int, int]()
        self._ref = ModelRef(
            replay.model_of(run, replaying.for_directing(workers or WorkerSettings())),
            replay.model_settings(run, replaying),
        )
        docs = documents(session, run)
        if self.model.classifies:
            names = self.model.labels
            query = "SELECT seq, expected FROM predictions WHERE run = ? AND expected IS NOT NULL"
            self.labels = {row["seq"]: names.index(row["expected"]) for row in session.rows(query, [run.name])}
            if not (docs := {seq: doc for seq, doc in docs.items() if seq in self.labels}):
                raise AttnwhError(f"Run {run.name!r} has no labels to score against. Ingest a labelled corpus.")
        elif self.model.task != ("causal" if self.network.causal else "masked"):
            raise AttnwhError(
                f"{self.model.name} is neither a classifier nor a masked or causal language model, "
                "so it has no score here. Train a classifier with `attnwh finetune`."
            )
        self.docs = dict(list(docs.items())[: settings.limit])  # of the sequences that are scored

    @property
    def model(self) -> Model:
        return self._ref.model

    @property
    def network(self) -> Network:
        return self.model.network

    def only(self, seqs: list[int]) -> "Task":
        """The task on some of its sequences, which is small enough to send to a worker."""
        other = copy.copy(self)
        other.docs = {seq: self.docs[seq] for seq in seqs}
        other.labels = {seq: self.labels[seq] for seq in seqs if self.labels}
        return other

    def trials(self, seqs: Collection[int], work: Callable[[Trial], Result]) -> Iterator[tuple[list[int], Result]]:
        """Do `work` on these sequences, a batch at a time. Gives each batch's seqs with the result."""

        def tried(batch: Batch) -> Result:
            return work(Trial(batch.seqs, *self._prepared(batch)))

        for batch, _, result in replay.replayed(self.run, self.model, self.replaying, set(seqs), tried):
            yield batch.seqs, result

    def _prepared(self, batch: Batch) -> tuple[dict[str, Tensor], Targets]:
        if self.labels:
            ids = torch.tensor([self.labels[seq] for seq in batch.seqs], device=self.network.device)
            return batch.inputs, Targets(ids)
        if self.network.causal:
            return batch.inputs, scoring.next_tokens(batch)
        return scoring.masked(self.model, batch, self.seed)
