"""What a checkpoint was trained for, and the class that loads it with that output head."""

from typing import Any

import transformers
from more_itertools import always_iterable

from attnwh.support import AttnwhError

SEQ2SEQ = "seq2seq"  # the task of a model whose decoder is read
HALVED = ("t5", "mt5")  # whose encoder loads alone, and then says that it is no encoder-decoder
# By the end of its architecture's name: its task, and the class.
HEADS = {
    "ForSequenceClassification": ("classification", "AutoModelForSequenceClassification"),
    "ForQuestionAnswering": ("qa", "AutoModelForQuestionAnswering"),
    "ForQuestionAnsweringSimple": ("qa", "AutoModelForQuestionAnswering"),
    "ForMaskedLM": ("masked", "AutoModelForMaskedLM"),
    "ForPreTraining": ("masked", "AutoModelForMaskedLM"),
    "ForCausalLM": ("causal", "AutoModelForCausalLM"),
    "LMHeadModel": ("causal", "AutoModelForCausalLM"),
    "ForConditionalGeneration": ("causal", "AutoModelForImageTextToText"),  # of which the text side is read
}


def task_of(config: Any) -> str | None:
    architecture = (config.architectures or [""])[0]
    task, loader = _head(architecture)
    if architecture == "XLNetForQuestionAnswering":  # a beam-search head, unlike the one that AutoModel gives
        return None
    if not task or (config.is_encoder_decoder and task not in ("classification", "qa")):
        return None
    known = type(config) in getattr(transformers, loader)._model_mapping or loader in getattr(config, "auto_map", {})
    return task if known else None


def has_decoder(config: Any) -> bool:
    """Whether it is an encoder-decoder that writes text, as one with a classifier's head does not."""
    writes = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or hasattr(config, "auto_map")
    halved = config.model_type in HALVED and not (config.architectures or [""])[0].endswith("EncoderModel")
    return bool((config.is_encoder_decoder or halved) and writes and not task_of(config))


def require_text(name: str, config: Any) -> None:
    """Refuse a model that cannot run on text alone. Of a vision-language model, the text side can."""
    kind = getattr(transformers, (config.architectures or [""])[0] or "-", None)
    if kind is None and type(config) in transformers.MODEL_MAPPING:
        kind = next(always_iterable(transformers.MODEL_MAPPING[type(config)]))
    reads_text = getattr(kind, "main_input_name", "input_ids") == "input_ids"
    # Such as CLIP, which compares a text with an image.
    has_towers = "text_config" in config.sub_configs and hasattr(kind, "get_text_features")
    if not reads_text or has_towers:
        raise AttnwhError(
            f"{name} is a {config.model_type} model, whose input is not text alone. attnwh does not support images "
            "or audio yet. Give --model a text model."
        )


def require_decoder(config: Any) -> None:
    if not has_decoder(config):
        name = (config.architectures or [config.model_type])[0]
        raise AttnwhError(f"A {name} is no encoder-decoder that writes text, as T5 and BART are. Leave out --stack.")


def loader_for(config: Any, task: str | None) -> Any:
    """The class for a model with the head of `task`, or with none."""
    if task == SEQ2SEQ:
        return transformers.AutoModelForSeq2SeqLM
    own = _head((config.architectures or [""])[0])
    bare = "AutoModelForTextEncoding" if config.model_type in HALVED else "AutoModel"
    return getattr(transformers, next((name for its, name in (own, *HEADS.values()) if task and its == task), bare))


def _head(architecture: str) -> tuple[str | None, str]:
    return next((head for ending, head in HEADS.items() if architecture.endswith(ending)), (None, ""))
