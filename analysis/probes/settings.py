"""The settings of the probes."""

from typing import Any, Literal

from attnwh.analysis.runs import RunSubset
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OnRun, Seeded, Several, option

QUESTIONS = Need("a run with questions. --seq chooses what is drawn")
TRAINING = Need("a call without --weights-from", lambda settings: not settings.weights_from)


class ProbeSettings(OnRun, Seeded):
    test_run: str | None = option(None, "Train on the whole run and test on this one, not on every fifth document.")


class EdgeProbeSettings(ProbeSettings):
    task: Literal["entities", "coreference", "relations", "question-type", "supporting-facts"] | None = option(
        None, "One of the five tasks of van Aken et al. (2019)."
    )
    span: str | None = option(None, "Or your own spans of this name. The label is the span's, else its sequence's.")
    second_span: str | None = option(None, "Pair each with the spans of this name.")

    def _check(self) -> None:
        if bool(self.task) == bool(self.span) or (self.task and self.second_span):
            raise AttnwhError("Give either --task, or --span with perhaps --second-span.")


class ParseSettings(ProbeSettings, seed=TRAINING):
    weights_from: str | None = option(None, "Train nothing: apply this run's attention probe.")
    embeddings: Any = option(None, "Add the probes that use words: a GloVe or word2vec text file, or `model`.")
    structural: bool = option(False, "Add Hewitt and Manning's probe, which runs the model again.")
    structural_layer: int | None = option(None, "The layer it reads. Without it, three fifths of the way up.", ge=0)

    def _check(self) -> None:
        if self.weights_from and (self.embeddings or self.structural or self.structural_layer is not None):
            raise AttnwhError(
                "--weights-from applies the attention probe alone. Leave out --embeddings and --structural."
            )


class LayersSettings(RunSubset, limit=QUESTIONS):
    seq: Several[int] = option((), "A sequence to draw. May be repeated. Without it, the first three.")
    k: int | None = option(None, "How many clusters. Without it, the best by silhouette, up to 8.", ge=1)
