"""The options of the analyses. This module is light: `attnwh --help` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from attnwh.ingest.options import (
    ComputeOptions,
    CorpusOptions,
    DeviceOptions,
    ModelOptions,
    RunOptions,
    SeedOptions,
    WorkerOptions,
)
from attnwh.support.errors import AttnwhError
from attnwh.support.settings import about, option


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(ComputeOptions, SeedOptions, RunOptions):
    model: Any = option(None, "Where the run's model is now, if it has moved.", recorded=False, type=str | None)
    tokenizer: Any = option(None, "For a model in memory, its tokenizer.", recorded=False, python_only=True)


@dataclass(frozen=True, kw_only=True)
class SimilarityOptions(WorkerOptions, DeviceOptions, SeedOptions, RunOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class ChangeOptions(RunOptions):
    base_run: str = field(kw_only=False, metadata=about("The run to compare with, such as the one before fine-tuning."))


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(ReplayOptions):
    test_run: str | None = option(None, "Train on the whole run and test on this one, not on every fifth document.")


@dataclass(frozen=True, kw_only=True)
class EdgeProbeOptions(ProbeOptions):
    task: Literal["entities", "coreference", "relations", "question-type", "supporting-facts"] | None = option(
        None, "One of the survey's five tasks."
    )
    span: str | None = option(None, "Or your own spans of this name. The label is the span's, else its sequence's.")
    second_span: str | None = option(None, "Pair each with the spans of this name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.task) == bool(self.span) or (self.task and self.second_span):
            raise AttnwhError("Give either --task, or --span with perhaps --second-span.")


@dataclass(frozen=True, kw_only=True)
class ParseOptions(ProbeOptions):
    weights_from: str | None = option(None, "Train nothing: apply this run's attention probe.")
    embeddings: Any = option(
        None, "Add the probes that use words: a GloVe or word2vec text file, or `model`.", type=str | None
    )
    structural: bool = option(False, "Add Hewitt and Manning's probe, which runs the model again.")
    structural_layer: int | None = option(None, "The layer it reads. Without it, three fifths of the way up.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights_from and (self.embeddings or self.structural or self.structural_layer is not None):
            raise AttnwhError(
                "--weights-from applies the attention probe alone. Leave out --embeddings and --structural."
            )


@dataclass(frozen=True, kw_only=True)
class TaskOptions(ReplayOptions):
    limit: int | None = option(None, "Take only the first N sequences.", least=1)


@dataclass(frozen=True, kw_only=True)
class LayersOptions(TaskOptions):
    seq: Sequence[int] = option(
        (), "A sequence to draw. May be repeated. Without it, the first three.", type=list[int] | None
    )
    k: int | None = option(None, "How many clusters. Without it, the best by silhouette, up to 8.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.seq, Sequence):
            object.__setattr__(self, "seq", (self.seq,))


@dataclass(frozen=True, kw_only=True)
class AblateOptions(WorkerOptions, TaskOptions):
    heads: str | None = option(None, "Remove these heads together, 8-10,9-1, instead of every head in turn.")
    method: Literal["zero", "mean"] = option("zero", "What stands in for a head's output: 0, or its mean over the run.")


@dataclass(frozen=True, kw_only=True)
class PruneOptions(TaskOptions):
    step: int | None = option(None, "Heads to remove between two rankings. Without it, a twelfth of them.", least=1)
    repeats: int = option(3, "How many random orders the baseline is the mean of.", least=1)
    tolerance: float = option(0.01, "The fall in accuracy that counts as harm.", least=0, most=1)
    save_mask: Path | None = option(
        None, "Write the heads that can go to this file, for `ingest --mask`.", recorded=False
    )
    remove: int | None = option(None, "Put this many heads in the mask instead.", least=0, recorded=False)


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(CorpusOptions, ModelOptions):
    output: Path = field(metadata=about("The folder to save the model to.", recorded=False, flags=["-o"]))
    replace: bool = option(False, "Replace a folder that finetune wrote.", recorded=False)
    task: Literal["classification", "qa"] | None = option(None, "Without it: qa for questions that have no labels.")
    validation: Any = option(None, "A corpus to validate on, read like the first.", recorded=False, type=str | None)
    validation_share: float = option(0.1, "Without one, this share of the documents is held out.", least=0, most=0.9)
    save_validation: Path | None = option(None, "Write the validation sequences here, as JSON Lines.", recorded=False)
    epochs: float = option(3, "Passes over the corpus.", least=0.001)
    learning_rate: float = option(5e-5, "The peak rate.", least=0)
    batch_size: int = option(32, "Sequences per step.", least=1)
    save_steps: int = option(200, "Steps between the checkpoints that training resumes from.", least=1, recorded=False)
    filter_model: Any = option(None, "A classifier of posts, to shorten feeds that are too long.", type=str | None)
    filter_keep: str | None = option(None, "Its label for the posts that matter.")
    filter_share: float = option(0.8, "The share of the other posts to drop.", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype != "float32":
            raise AttnwhError("Small updates are lost in half precision. Train with --dtype float32.")
