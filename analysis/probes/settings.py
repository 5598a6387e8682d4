"""The settings of the probes."""

from typing import Any, Literal

from attnwh.analysis.runs import ReplaySettings, RunSubset
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OnRun, Seeded, Several, option

QUESTIONS = Need("a run with questions. To choose the sequences that are drawn, give --seq")
TRAINING = Need("a probe to be trained, and with --weights-from none is", lambda settings: not settings.weights_from)
RUNS_MODEL = Need("--structural or --embeddings model", lambda settings: settings.runs_model)


class ProbeSettings(ReplaySettings, OnRun, Seeded):
    test_run: str | None = option(
        None, "Train on all of --run, and test on this run. By default, every fifth document is held out for testing."
    )


class EdgeProbeSettings(ProbeSettings):
    task: Literal["entities", "coreference", "relations", "question-type", "supporting-facts"] | None = option(
        None, "Probe for one of the five tasks of van Aken et al. (2019)."
    )
    span: str | None = option(
        None,
        "Instead of a --task, probe for the labels of your spans with this name. "
        "A span without a label takes its sequence's.",
    )
    second_span: str | None = option(None, "Pair each --span with the spans that have this name.")

    def _check(self) -> None:
        if bool(self.task) == bool(self.span) or (self.task and self.second_span):
            raise AttnwhError("Give either --task or --span. --second-span can be used only with --span.")


class ParseSettings(ProbeSettings, seed=TRAINING, **dict.fromkeys(ReplaySettings.__pydantic_fields__, RUNS_MODEL)):
    weights_from: str | None = option(None, "Apply the attention probe that was trained on this run, and train none.")
    embeddings: Any = option(
        None,
        "Add the probes that also use word vectors. Give a GloVe or word2vec text file, "
        "or `model` for the model's own embeddings.",
    )
    structural: bool = option(False, "Add Hewitt and Manning's structural probe, which runs the model again.")
    structural_layer: int | None = option(
        None, "The layer that the structural probe reads. By default, three fifths of the way up the model.", ge=0
    )

    @property
    def runs_model(self) -> bool:
        """Whether the probes need the model itself, besides its stored attention."""
        return self.structural or self.structural_layer is not None or str(self.embeddings) == "model"

    def _check(self) -> None:
        if self.weights_from and (self.embeddings or self.structural or self.structural_layer is not None):
            raise AttnwhError(
                "--weights-from applies the attention probe alone. Leave out --embeddings and --structural."
            )


class LayersSettings(ReplaySettings, RunSubset, limit=QUESTIONS):
    seq: Several[int] = option((), "A sequence to draw. May be repeated. By default, the first three are drawn.")
    k: int | None = option(
        None, "How many clusters to find. By default, the number up to 8 with the best silhouette score.", ge=1
    )
