"""The settings of the model stage: which checkpoint to load, and how."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator

from attnwh.schema.heads import codes_to_names, is_query
from attnwh.support import AttnwhError
from attnwh.support.settings import Group, Need, OnDevice, Seeded, Several, WorkerSettings, argument, option

MOST_TOKENS = 131_072
WHOLE_TOKENS = 16_384  # the limit where a whole n x n attention matrix must be in memory
ALIASES = {
    "bert": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlnet": "xlnet/xlnet-base-cased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}
MODEL_HELP = f"The model: a name on the Hugging Face hub, a folder, or one of the aliases {', '.join(ALIASES)}."
IN_MEMORY = Need("a model in memory", lambda settings: not isinstance(settings.model, str | os.PathLike | None))
GENERATING = Need("--generate", lambda settings: settings.generate)
MEDIA = Need("images or sound")
ON_HUB = Need("a model on the hub", lambda settings: _is_hub_name(settings.model))


def is_checkpoint_folder(path: Path) -> bool:
    return (path / "config.json").is_file() or (path / "adapter_config.json").is_file()


def _is_hub_name(model: object) -> bool:
    return isinstance(model, str | Path) and (model in ALIASES or not Path(model).expanduser().exists())


def _as_json(given: Any) -> Any:
    return json.dumps(given, default=str) if isinstance(given, dict) else given


def _with_names(heads: str | None) -> str | None:
    return codes_to_names(heads) if heads and not is_query(heads) else heads


Layers = str | None  # as --layers names them
# As --heads names them, with each code such as L7H9 rewritten as 8-10. The API replaces a query by its heads.
Heads = Annotated[str | None, AfterValidator(_with_names)]


class LoadSettings(OnDevice):
    """The options that may differ each time that the same model is loaded."""

    tokenizer: Any = option(
        None,
        "The tokenizer, or the processor, of a model that is in memory.",
        recorded=False,
        python_only=True,
        needs=IN_MEMORY,
    )
    trust_remote_code: bool = option(
        False, "Allow the Python code that comes with a checkpoint to run.", recorded=False, group=Group.MODEL
    )
    device_map: Annotated[str | None, BeforeValidator(_as_json)] = option(
        None,
        'Spread a large model over several devices: auto, balanced, sequential, or {"module": device, ...}.',
        recorded=False,
        group=Group.HARDWARE,
    )

    @property
    def devices(self) -> Any:
        """--device-map in the form that transformers takes."""
        return json.loads(self.device_map) if self.device_map and self.device_map[0] == "{" else self.device_map

    def for_coordinator(self, workers: WorkerSettings) -> Self:
        """Return the settings for the process that hands out the work. It leaves the GPUs to its workers, if any."""
        if self.device_map and (workers.workers or 1) > 1:
            raise AttnwhError(
                "--workers gives each GPU a whole model, and --device-map spreads one over several. Leave one out."
            )
        return replace(self, device="cpu", device_map=None) if workers.distributed else self


class CheckpointSettings(Seeded, LoadSettings):
    model: Any = argument(MODEL_HELP, kw_only=False)
    revision: str | None = option(
        None, "The model's branch, tag or commit on the hub.", recorded=False, needs=ON_HUB, group=Group.MODEL
    )
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = option(
        "float32", "The number type that the model computes in. auto is the checkpoint's own.", group=Group.MODEL
    )
    random_init: bool = option(
        False, "Use the model's architecture with random, untrained weights, as a control.", group=Group.MODEL
    )


class ModelSettings(CheckpointSettings):
    stack: Literal["encoder", "decoder", "cross"] | None = option(
        None,
        "Which attention of an encoder-decoder to store: the encoder's, the decoder's, or cross-attention from the "
        "target to the source. By default, it is the encoder's for text and cross-attention for speech.",
        group=Group.MODEL,
    )
    processor: Several[str] = option(
        (),
        "Set an option of the model's processor, as in do_image_splitting=false. The value is read as JSON. "
        "May be repeated.",
        needs=MEDIA,
        group=Group.MEDIA,
    )

    def _check(self) -> None:
        for given in self.processor:
            if "=" not in given:
                raise AttnwhError(f"--processor {given} has no value. Write it as KEY=VALUE.")

    @property
    def decodes(self) -> bool:
        """Whether an encoder-decoder's decoder is run."""
        return self.stack in ("decoder", "cross")


class GenerationSettings(Seeded):
    generate: int | None = option(
        None,
        "Let the model write up to N tokens, and store their attention too. "
        "A causal model continues the text, and an encoder-decoder writes the target.",
        ge=1,
        group=Group.GENERATION,
    )
    stop: Several[str] = option(
        (),
        r"End an output where the model writes this text, which is left out. \n is a line break. May be repeated.",
        needs=GENERATING,
        group=Group.GENERATION,
    )
    temperature: float | None = option(
        None,
        "Sample each token at this temperature. By default, and at 0, the most likely token is taken.",
        ge=0,
        le=100,
        needs=GENERATING,
        group=Group.GENERATION,
    )
    top_p: float | None = option(
        None,
        "Sample only from the most likely tokens, as few as have this much probability together.",
        ge=1e-6,
        le=1,
        needs=Need("--generate, and a --temperature above 0", lambda settings: settings.samples),
        group=Group.GENERATION,
    )

    def _check(self) -> None:
        if "" in self.stop:
            raise AttnwhError(r"--stop is empty. Give it a text, such as '\n' for a line break.")

    @property
    def samples(self) -> bool:
        return bool(self.generate and self.temperature)
