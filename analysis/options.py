"""The options of the analyses. This module is light: `attnwh --help` reads it."""

from dataclasses import dataclass, field
from typing import Any

from attnwh.ingest.options import ComputeOptions, DeviceOptions, RunOptions, SeedOptions
from attnwh.schema.errors import AttnwhError
from attnwh.schema.options import about, option


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(ComputeOptions, SeedOptions, RunOptions):
    model: Any = option(None, "Where the run's model is now, if it has moved.", recorded=False, type=str | None)


@dataclass(frozen=True, kw_only=True)
class SimilarityOptions(DeviceOptions, SeedOptions, RunOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class ChangeOptions(RunOptions):
    base_run: str = field(kw_only=False, metadata=about("The run to compare with, such as the one before fine-tuning."))


@dataclass(frozen=True, kw_only=True)
class ParseOptions(ReplayOptions):
    test_run: str | None = option(None, "Train on the whole run and test on this one, not on every fifth document.")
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
class SaliencyOptions(ReplayOptions):
    limit: int | None = option(None, "Take only the first N sequences.", least=1)
