"""Loads peft adapters such as LoRA. An adapter is never merged into its base model, since merging rounds weights."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import peft_utils

from attnwh.support import AttnwhError
from attnwh.support.memory import ran_out

# The model class for each of peft's task types. An adapter's weights are named after the modules of that class.
MODEL_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "FEATURE_EXTRACTION": "AutoModel",
}


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: Any
    weights: dict[str, torch.Tensor]

    @classmethod
    def find(cls, name: str, revision: str | None) -> "Adapter | None":
        """Load the adapter of a checkpoint, or return None if it has none."""
        file = peft_utils.find_adapter_config_file(name, revision=revision)
        if not file:
            return None
        import peft

        config = peft.PeftConfig.from_pretrained(name, revision=revision)
        _require_supported(config)
        return cls(Path(file).parent, config, peft.load_peft_weights(name, "cpu", revision=revision))

    @property
    def has_base(self) -> bool:
        """Whether the base model's weights are in the same folder as the adapter."""
        return any(self.folder.glob("model*.safetensors")) or any(self.folder.glob("pytorch_model*.bin"))

    @contextmanager
    def base(self) -> Iterator[tuple[str, str | None]]:
        """Yield the name and revision under which the base model can be loaded without the adapter."""
        if not self.has_base:
            yield self.config.base_model_name_or_path, self.config.revision
            return
        # transformers would apply an adapter that it finds beside the model, and would not report missing weights.
        # So it is given a temporary folder with links to all the other files.
        with tempfile.TemporaryDirectory() as base_folder:
            for file in self.folder.iterdir():
                if not file.name.startswith("adapter_"):
                    Path(base_folder, file.name).symlink_to(file)
            yield base_folder, None

    def loader(self, config: Any) -> Any:
        """The class with which to load the base model, or None if the adapter does not name one.

        For a classifier, this also sets `config.num_labels` to the size of the adapter's output head.
        """
        if self.config.task_type in ("SEQ_CLS", "TOKEN_CLS"):
            matrices = (weight for name, weight in self.weights.items() if ".lora_" not in name and weight.ndim == 2)
            config.num_labels = min(map(len, matrices), default=config.num_labels)
        named = (self.config.auto_mapping or {}).get("base_model_class", "")
        return getattr(transformers, MODEL_CLASSES.get(self.config.task_type, named), None)

    def apply(self, model: Any, missing: set[str]) -> set[str]:
        """Add the adapter to its base model, in place. Returns the names in `missing` that it does not supply."""
        import peft

        embeddings = next(name for name, module in model.named_modules() if module is model.get_input_embeddings())
        saved_embeddings = [
            weight
            for name, weight in self.weights.items()
            if name.replace(".base_layer", "").endswith(f"{embeddings}.weight")
        ]
        with torch.random.fork_rng(devices=[]):
            if saved_embeddings:  # the adapter may have been trained with added tokens
                model.resize_token_embeddings(len(saved_embeddings[0]), mean_resizing=False)
            wrapped = peft.get_peft_model(model, self.config)
        try:
            report: Any = peft.set_peft_model_state_dict(wrapped, self.weights)
            mismatched = [*report.unexpected_keys, *(key for key in report.missing_keys if ".default" in key)]
        except RuntimeError as error:  # its message lists the weights that have the wrong size
            if ran_out(error):
                raise
            mismatched = str(error).splitlines()[1:2] or [str(error)]
        if mismatched:
            raise AttnwhError(
                f"The adapter in {self.folder} does not fit its base model ({mismatched[0].strip()}). "
                "Check base_model_name_or_path and task_type in its adapter_config.json."
            )
        return {key for key in missing if not any(name.endswith(key) for name in self.weights)}


def unwrap(model: Any) -> Any:
    """The transformers model inside a PeftModel, which contains the adapter's layers. Any other is unchanged."""
    if not hasattr(model, "get_base_model"):
        return model
    _require_supported(model.active_peft_config)
    return model.get_base_model()


def _require_supported(config: Any) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise AttnwhError(
            f"This {config.peft_type.value} adapter works on a model's input instead of its layers, which attnwh does "
            "not support. Give --model a plain LoRA adapter, or the base model."
        )
