"""A checkpoint that is, or has, a peft adapter such as LoRA. It is not merged, so nothing is rounded."""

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

# The class that an adapter was trained on, by its task. Its weights are named after that class's modules.
CLASSES = {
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
        if not (file := peft_utils.find_adapter_config_file(name, revision=revision)):
            return None
        import peft

        config = peft.PeftConfig.from_pretrained(name, revision=revision)
        _check(config)
        return cls(Path(file).parent, config, peft.load_peft_weights(name, "cpu", revision=revision))

    @property
    def has_base(self) -> bool:
        return any(self.folder.glob("model*.safetensors")) or any(self.folder.glob("pytorch_model*.bin"))

    @contextmanager
    def base(self) -> Iterator[tuple[str, str | None]]:
        """The name and revision of the model without the adapter."""
        if not self.has_base:
            yield self.config.base_model_name_or_path, self.config.revision
            return
        with tempfile.TemporaryDirectory() as without:  # transformers would apply it, and not say what is missing
            for file in self.folder.iterdir():
                if not file.name.startswith("adapter_"):
                    Path(without, file.name).symlink_to(file)
            yield without, None

    def loader(self, config: Any) -> Any:
        """The class to load the base as, if the adapter names one. A classifier's `config` gets its head's size."""
        if self.config.task_type in ("SEQ_CLS", "TOKEN_CLS"):
            own = (w for name, w in self.weights.items() if ".lora_" not in name and w.ndim == 2)
            config.num_labels = min(map(len, own), default=config.num_labels)
        named = (self.config.auto_mapping or {}).get("base_model_class", "")
        return getattr(transformers, CLASSES.get(self.config.task_type, named), None)

    def apply(self, model: Any, missing: set[str]) -> set[str]:
        """Put the adapter into its base. Gives the weights that are still missing."""
        import peft

        embeddings = next(name for name, part in model.named_modules() if part is model.get_input_embeddings())
        own = [
            w for name, w in self.weights.items() if name.replace(".base_layer", "").endswith(f"{embeddings}.weight")
        ]
        with torch.random.fork_rng(devices=[]):
            if own:  # as when tokens were added
                model.resize_token_embeddings(len(own[0]), mean_resizing=False)
            wrapped = peft.get_peft_model(model, self.config)
        try:
            report: Any = peft.set_peft_model_state_dict(wrapped, self.weights)
            unfit = [*report.unexpected_keys, *(key for key in report.missing_keys if ".default" in key)]
        except RuntimeError as error:  # which lists the weights of another size
            if ran_out(error):
                raise
            unfit = str(error).splitlines()[1:2] or [str(error)]
        if unfit:
            raise AttnwhError(
                f"The adapter in {self.folder} does not fit its base model ({unfit[0].strip()}). "
                "Check base_model_name_or_path and task_type in its adapter_config.json."
            )
        return {key for key in missing if not any(name.endswith(key) for name in self.weights)}


def unwrapped(model: Any) -> Any:
    """The transformers model inside a PeftModel, with the adapter's layers in it."""
    if not hasattr(model, "get_base_model"):
        return model
    _check(model.active_peft_config)
    return model.get_base_model()


def _check(config: Any) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise AttnwhError(
            f"This {config.peft_type.value} adapter works on a model's input, not in its layers, and cannot be "
            "applied here. Use one such as plain LoRA, or the base model."
        )
