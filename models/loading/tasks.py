"""Finds the task that a checkpoint was trained for, and the class that loads it with that task's output head."""

from typing import Any

import transformers
from more_itertools import always_iterable

from attnwh.support import AttnwhError

SEQ2SEQ = "seq2seq"  # the task of an encoder-decoder when its decoder's attention is stored
# Of these encoder-decoders only the encoder is loaded by default, and it then sets `is_encoder_decoder` to False.
ENCODER_LOADS_ALONE = ("t5", "mt5")
# The task and the class to load with, by the ending of the architecture's name in config.json.
HEADS = {
    "ForSequenceClassification": ("classification", "AutoModelForSequenceClassification"),
    "ForQuestionAnswering": ("qa", "AutoModelForQuestionAnswering"),
    "ForQuestionAnsweringSimple": ("qa", "AutoModelForQuestionAnswering"),
    "ForMaskedLM": ("masked", "AutoModelForMaskedLM"),
    "ForPreTraining": ("masked", "AutoModelForMaskedLM"),
    "ForCausalLM": ("causal", "AutoModelForCausalLM"),
    "LMHeadModel": ("causal", "AutoModelForCausalLM"),
    "ForConditionalGeneration": ("causal", "AutoModelForImageTextToText"),  # only its language model is used
}


def task_of(config: Any) -> str | None:
    """The task of a checkpoint's output head, or None if it has no head that attnwh can use."""
    architecture = _architecture(config)
    task, loader = _task_and_class(architecture)
    if architecture == "XLNetForQuestionAnswering":  # this beam-search head is not what the Auto class builds
        return None
    if not task or (config.is_encoder_decoder and task not in ("classification", "qa")):
        return None
    can_load = type(config) in getattr(transformers, loader)._model_mapping or loader in getattr(config, "auto_map", {})
    return task if can_load else None


def has_decoder(config: Any) -> bool:
    """Whether a model is an encoder-decoder that can generate text. One with a classification head cannot."""
    can_generate = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or hasattr(config, "auto_map")
    saved_with_decoder = not _architecture(config).endswith("EncoderModel")
    has_both = config.is_encoder_decoder or (config.model_type in ENCODER_LOADS_ALONE and saved_with_decoder)
    return bool(has_both and can_generate and not task_of(config))


def require_text(name: str, config: Any) -> None:
    """Refuse a model that cannot run on text alone. A vision-language model is accepted, since it can."""
    model_class = getattr(transformers, _architecture(config) or "-", None)
    if model_class is None and type(config) in transformers.MODEL_MAPPING:
        model_class = next(always_iterable(transformers.MODEL_MAPPING[type(config)]))
    reads_text = getattr(model_class, "main_input_name", "input_ids") == "input_ids"
    # A model such as CLIP has one encoder for text and one for images, and needs both inputs.
    has_two_encoders = "text_config" in config.sub_configs and hasattr(model_class, "get_text_features")
    if not reads_text or has_two_encoders:
        raise AttnwhError(
            f"{name} is a {config.model_type} model, whose input is not text alone. attnwh does not support images "
            "or audio yet. Give --model a text model."
        )


def require_decoder(config: Any) -> None:
    if not has_decoder(config):
        name = (config.architectures or [config.model_type])[0]
        raise AttnwhError(
            f"--stack needs an encoder-decoder that generates text, such as T5 or BART, and a {name} is not one. "
            "Leave out --stack."
        )


def loader_for(config: Any, task: str | None) -> Any:
    """The Auto class that loads a model with the output head for `task`, or without a head if `task` is None."""
    if task == SEQ2SEQ:
        return transformers.AutoModelForSeq2SeqLM
    # The checkpoint's own class is tried first, since two classes can have the same task.
    for head_task, class_name in (_task_and_class(_architecture(config)), *HEADS.values()):
        if task and head_task == task:
            return getattr(transformers, class_name)
    if config.model_type in ENCODER_LOADS_ALONE:
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel


def _architecture(config: Any) -> str:
    return str((config.architectures or [""])[0])


def _task_and_class(architecture: str) -> tuple[str | None, str]:
    return next((head for ending, head in HEADS.items() if architecture.endswith(ending)), (None, ""))
