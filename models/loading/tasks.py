"""Finds the task that a checkpoint was trained for, and the class that loads it with that task's output head."""

from typing import Any

import transformers
from more_itertools import always_iterable

from attnwh.support import AttnwhError
from attnwh.support.media import NOUNS, Modality, Reads

SEQ2SEQ = "seq2seq"  # the task of an encoder-decoder when its decoder's attention is stored
# Of these encoder-decoders only the encoder is loaded by default, and it then sets `is_encoder_decoder` to False.
ENCODER_LOADS_ALONE = ("t5", "mt5")
# The task and the class to load with, by the ending of the architecture's name in config.json.
HEADS = {
    "ForSequenceClassification": ("classification", "AutoModelForSequenceClassification"),
    "ForImageClassification": ("classification", "AutoModelForImageClassification"),
    "ForQuestionAnswering": ("qa", "AutoModelForQuestionAnswering"),
    "ForQuestionAnsweringSimple": ("qa", "AutoModelForQuestionAnswering"),
    "ForMaskedLM": ("masked", "AutoModelForMaskedLM"),
    "ForPreTraining": ("masked", "AutoModelForMaskedLM"),
    "ForCausalLM": ("causal", "AutoModelForCausalLM"),
    "LMHeadModel": ("causal", "AutoModelForCausalLM"),
    "ForConditionalGeneration": ("causal", "AutoModelForImageTextToText"),
}
MODALITY_OF_INPUT: dict[str, Modality] = {"pixel_values": "image", "input_features": "audio", "input_values": "audio"}


def task_of(config: Any) -> str | None:
    """The task of a checkpoint's output head, or None if it has no head that attnwh can use."""
    architecture = _architecture(config)
    task, loader = _task_and_class(config)
    if architecture == "XLNetForQuestionAnswering":  # this beam-search head is not what the Auto class builds
        return None
    if not task or (config.is_encoder_decoder and task not in ("classification", "qa")):
        return None
    can_load = type(config) in getattr(transformers, loader)._model_mapping or loader in getattr(config, "auto_map", {})
    return task if can_load else None


def has_decoder(config: Any) -> bool:
    """Whether a model is an encoder-decoder that can generate text. One with a classification head cannot."""
    can_generate = type(config) in _seq2seq_loader(config)._model_mapping or hasattr(config, "auto_map")
    saved_with_decoder = not _architecture(config).endswith("EncoderModel")
    has_both = config.is_encoder_decoder or (config.model_type in ENCODER_LOADS_ALONE and saved_with_decoder)
    return bool(has_both and can_generate and not task_of(config))


def reads(config: Any) -> Reads:
    model_class = getattr(transformers, _architecture(config) or "-", None)
    if model_class is None and type(config) in transformers.MODEL_MAPPING:
        model_class = next(always_iterable(transformers.MODEL_MAPPING[type(config)]))
    main_input = getattr(model_class, "main_input_name", "input_ids")
    if main_input != "input_ids":
        return Reads(MODALITY_OF_INPUT.get(main_input, "text"), text=False)
    if "text_config" in config.sub_configs and hasattr(model_class, "get_text_features"):
        # A model such as CLIP has an encoder for each. Only that of the images is used.
        return Reads("image" if "vision_config" in config.sub_configs else "text", text=False)
    takes_pictures = "vision_config" in config.sub_configs and getattr(config, "image_token_id", None) is not None
    return Reads("image" if takes_pictures and not config.is_encoder_decoder else "text", text=True)


def require_modality(name: str, config: Any, modality: Modality) -> None:
    """Refuse a model that cannot read inputs of a modality. A vision-language model can run on text alone."""
    found = reads(config)
    if (found.modality == "text" and not found.text) or (found.modality == "image" and config.is_encoder_decoder):
        raise AttnwhError(
            f"{name} is a {config.model_type} model. attnwh runs models of text, encoders of images or sound, "
            "vision-language models, and models that write down speech. Choose another --model."
        )
    if modality == "text" and not found.text:
        raise AttnwhError(
            f"{name} is a {config.model_type} model, which reads {NOUNS[found.modality]}, and the corpus has only "
            f"text. Give --corpus a folder of such files, or name their field with --{found.modality}-column. "
            f"In Python, a row is {{{found.modality!r}: path}}."
        )
    if modality not in ("text", found.modality):
        raise AttnwhError(f"{name} is a {config.model_type} model, which reads no {NOUNS[modality]}. Choose another.")


def _seq2seq_loader(config: Any) -> Any:
    is_speech = config.is_encoder_decoder and reads(config).modality == "audio"
    return transformers.AutoModelForSpeechSeq2Seq if is_speech else transformers.AutoModelForSeq2SeqLM


def require_decoder(config: Any) -> None:
    if not has_decoder(config):
        name = (config.architectures or [config.model_type])[0]
        raise AttnwhError(
            f"--stack needs an encoder-decoder that generates text, such as T5 or BART, and a {name} is not one. "
            "Leave out --stack or, with --like, give --reset stack."
        )


def loader_for(config: Any, task: str | None) -> Any:
    """The Auto class that loads a model with the output head for `task`, or without a head if `task` is None."""
    if task == SEQ2SEQ:
        return _seq2seq_loader(config)
    # The checkpoint's own class is tried first, since two classes can have the same task.
    for head_task, class_name in (_task_and_class(config), *HEADS.values()):
        if task and head_task == task:
            return getattr(transformers, class_name)
    if config.model_type in ENCODER_LOADS_ALONE:
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel


def _architecture(config: Any) -> str:
    return str((config.architectures or [""])[0])


def _task_and_class(config: Any) -> tuple[str | None, str]:
    architecture = _architecture(config)
    if architecture.endswith("Classification") and reads(config).modality == "audio":
        is_of_clips = architecture.endswith(("ForSequenceClassification", "ForAudioClassification"))
        return ("classification", "AutoModelForAudioClassification") if is_of_clips else (None, "")
    return next((head for ending, head in HEADS.items() if architecture.endswith(ending)), (None, ""))
