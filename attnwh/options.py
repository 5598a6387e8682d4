"""The options of the commands that have several stages: those stages' settings joined, and the rules between them."""

import os
from typing import Any

from attnwh.analysis.heads.settings import SimilaritySettings
from attnwh.analysis.interventions.settings import AblateSettings, PatchSettings, PruneSettings
from attnwh.analysis.probes.settings import EdgeProbeSettings, LayersSettings, ParseSettings
from attnwh.analysis.runs import FirstSequences, ReplaySettings, RunSubset
from attnwh.analysis.tuning.settings import FilterSettings, FinetuneSettings
from attnwh.ingest.corpus.settings import AnnotatorSettings, AnswerSettings, ReadSettings, SelectSettings
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.settings import PublishSettings
from attnwh.models.settings import CheckpointSettings, ModelSettings
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, WorkerSettings, argument, flag

# A dataclass lists the fields of its last base first, so `--help` reads these from right to left.


class Ingest(
    WorkerSettings,
    StorageSettings,
    ExtractSettings,
    EncodeSettings,
    ModelSettings,
    AnnotatorSettings,
    SelectSettings,
    AnswerSettings,
    ReadSettings,
    PublishSettings,
    seed=Need(
        "--sample, --random-init or a built-in corpus",
        lambda given: given.sample or given.random_init or given.is_builtin,
    ),
    pool=Need("--level word", lambda given: given.level == "word"),
):
    model: Any = argument(str(ModelSettings.__pydantic_fields__["model"].description), default=None, kw_only=False)

    def _check(self) -> None:
        if self.model is None:
            raise AttnwhError("--model is missing. Give it a value, or name a run with --like, or with --append --run.")
        _check_workers_can_load(self, self.model)
        self.check_dtype(self.dtype)
        for name in ("generate", "window", "pair", *["unit"] * (self.unit not in (None, "line"))):
            if self.answer_column and getattr(self, name):
                raise AttnwhError(f"An answer belongs to its text as a whole. Leave out {flag(name)}.")
        if self.target_column and not self.decodes:
            raise AttnwhError(
                "A target is for --stack decoder or cross. For the encoder on the source alone, leave out "
                "--target-column or, with --like, give --reset target-column."
            )
        if self.stack == "cross" and self.kind == "rollout":
            raise AttnwhError("--kind rollout multiplies square matrices, and --stack cross has none. Leave one out.")
        if self.generate and not self.decodes and (self.feed == "words" or self.too_long == "truncate"):
            raise AttnwhError("--generate continues the whole text as written. Leave out --feed and --too-long.")


class Finetune(FilterSettings, FinetuneSettings, CheckpointSettings, SelectSettings, ReadSettings):
    def _check(self) -> None:
        if self.dtype != "float32":
            raise AttnwhError("Small updates are lost in half precision. Train with --dtype float32.")
        if self.device_map:
            raise AttnwhError("Training takes one --device. Leave out --device-map.")
        if self.target_column:
            raise AttnwhError("finetune trains no decoder. For one input in two parts, give --pair-column.")


class Ablate(WorkerSettings, ReplaySettings, AblateSettings):
    def _check(self) -> None:
        _check_workers_can_load(self, self.model)


class Patch(WorkerSettings, ReplaySettings, PatchSettings):
    def _check(self) -> None:
        _check_workers_can_load(self, self.model)


class Direct(ReplaySettings, FirstSequences): ...


class Prune(ReplaySettings, PruneSettings): ...


class Saliency(ReplaySettings, RunSubset): ...


class Similarity(WorkerSettings, SimilaritySettings): ...


REPLAYS = Need(
    "--structural or --embeddings model",
    lambda given: given.structural or given.structural_layer is not None or str(given.embeddings) == "model",
)


class Parse(ReplaySettings, ParseSettings, **dict.fromkeys(ReplaySettings.__pydantic_fields__, REPLAYS)): ...


class EdgeProbe(ReplaySettings, EdgeProbeSettings): ...


class Layers(ReplaySettings, LayersSettings): ...


def _check_workers_can_load(workers: WorkerSettings, model: object) -> None:
    if workers.distributed and not isinstance(model, str | os.PathLike | None):
        raise AttnwhError("Workers load the model themselves. Save it with save_pretrained, and pass the folder.")
