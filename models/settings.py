"""The settings of the model stage: which checkpoint to load, and how."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator

from attnwh.schema.heads import without_codes
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OnDevice, Seeded, WorkerSettings, argument, option

MOST_TOKENS = 131_072
WHOLE_TOKENS = 16_384  # the most where an n x n tensor must exist
ALIASES = {
    "bert": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlnet": "xlnet/xlnet-base-cased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}
IN_MEMORY = Need("a model in memory", lambda settings: not isinstance(settings.model, str | os.PathLike | None))
ON_HUB = Need("a model on the hub", lambda settings: _is_hub_name(settings.model))


def _is_hub_name(model: object) -> bool:
    return isinstance(model, str | Path) and (model in ALIASES or not Path(model).expanduser().exists())


def _as_json(given: Any) -> Any:
    return json.dumps(given, default=str) if isinstance(given, dict) else given


# Layers or heads as --layers and --heads name them. Python callers may give one as a number, and 0 for all.
Layers = Annotated[str | None, BeforeValidator(lambda given: None if given == 0 else given)]
Heads = Annotated[Layers, AfterValidator(lambda given: given and without_codes(given))]


class LoadSettings(OnDevice):
    """What may differ each time that one model is loaded."""

    tokenizer: Any = option(
        None, "For a model in memory, its tokenizer.", recorded=False, python_only=True, needs=IN_MEMORY
    )
    trust_remote_code: bool = option(False, "Run the Python code that comes with a checkpoint.", recorded=False)
    device_map: Annotated[str | None, BeforeValidator(_as_json)] = option(
        None, 'Spread the model over devices: auto, balanced, sequential, or {"module": device, ...}.', recorded=False
    )

    @property
    def devices(self) -> Any:
        """--device-map as transformers takes it."""
        return json.loads(self.device_map) if self.device_map and self.device_map[0] == "{" else self.device_map

    def for_directing(self, workers: WorkerSettings) -> Self:
        """The settings of the process that hands out the work. If others do it all, it leaves them the GPUs."""
        if self.device_map and (workers.workers or 1) > 1:
            raise AttnwhError("--workers gives each GPU a whole model, and --device-map spreads one. Leave one out.")
        return replace(self, device="cpu", device_map=None) if workers.distributed else self


class CheckpointSettings(Seeded, LoadSettings):
    model: Any = argument(f"An alias ({', '.join(ALIASES)}), a hub name or a folder.", kw_only=False)
    revision: str | None = option(None, "A branch, tag or commit on the hub.", recorded=False, needs=ON_HUB)
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = option(
        "float32", "The type that the model computes in. auto is the checkpoint's own."
    )
    random_init: bool = option(False, "Use the architecture with untrained weights: the control.")


class ModelSettings(CheckpointSettings):
    stack: Literal["encoder", "decoder", "cross"] | None = option(
        None, "An encoder-decoder's attention: encoder, the default; decoder; or cross, from the target to the source."
    )

    @property
    def decodes(self) -> bool:
        return self.stack in ("decoder", "cross")
