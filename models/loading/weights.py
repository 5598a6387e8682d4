"""Checks that the model uses all of a checkpoint's weights, and that quantised weights can be read correctly."""

import copy
import re
from collections.abc import Collection
from typing import Any

from transformers.quantizers.auto import AutoHfQuantizer

from attnwh.support import AttnwhError, counted_as, note

# Constants that older versions of a model saved, and that it now computes: masks, positions and frequencies.
CONSTANTS = re.compile(
    r"(^|\.)((attn|attention)\.bias|masked_bias|causal_mask|inv_freq|(position|token_type)_ids|_float_tensor|version"
    r"|_extra_state)$"
)
# Harmless extras in published checkpoints: a projection that ELECTRA does not need, and DeBERTa-v3's spare embeddings.
LEFT_OVER = re.compile(r"(^|\.)(embeddings_project\.(weight|bias)|[a-z]+_embeddings\._weight)$")
# Task heads that transformers keeps inside a model's body.
HEADS_IN_BODY = ("pooler", "contact_head")
# The quantisation methods that transformers runs with code from the hub, unless it is told to dequantise the weights.
WITH_HUB_CODE = ("mxfp4", "fp8", "mxfp8", "metal")


def refuse_unused(name: str, model: Any, unused: Collection[str]) -> None:
    """Refuse a checkpoint with weights that the model has no place for, unless they belong to another task's head."""
    modules = dict(model.named_modules())
    suspect = (key for key in unused if not (CONSTANTS.search(key) or LEFT_OVER.search(key)))
    lost = sorted(key for key in suspect if _would_affect_output(key, model, modules))
    if lost:
        raise AttnwhError(
            f"{name} has {counted_as(len(lost), 'weight')} that {type(model).__name__} does not use, such as "
            f"{lost[0]}, so its numbers would be those of another model. The checkpoint may be quantised, need its own "
            "code (--trust-remote-code), have the wrong config.json, or use a setting that transformers no longer "
            "has. Only if you know that the model was trained without those weights, remove them from the checkpoint."
        )


def _would_affect_output(key: str, model: Any, modules: dict[str, Any]) -> bool:
    """Whether an unused weight belongs to the model's body, or to a layer of the output head that was loaded."""
    owner = modules.get(key.rpartition(".")[0])
    if owner is not None and owner is not model and not list(owner.children()):
        return True
    within_body = key.removeprefix(f"{model.base_model_prefix}.")
    part = within_body.partition(".")[0]
    if part in HEADS_IN_BODY or _is_multi_token_head(within_body, model.config.get_text_config()):
        return False
    return within_body != key or part in dict(model.base_model.named_children())


def _is_multi_token_head(key: str, config: Any) -> bool:
    """Whether a weight belongs to a multi-token prediction head, which is saved as extra layers after the last."""
    layer = re.search(r"\blayers\.([0-9]+)\.", key)
    extra = getattr(config, "num_nextn_predict_layers", None)
    return bool(layer and extra and 0 <= int(layer[1]) - config.num_hidden_layers < extra)


def checked_quantisation(name: str, config: Any) -> dict[str, Any]:
    """A checkpoint's quantisation settings, which are empty if it is not quantised.

    A method that transformers does not know is refused, since transformers would ignore it and misread the weights.
    """
    holder = _config_with_quantisation(config)
    if holder is None:
        return {}
    given = holder.quantization_config
    quantisation: dict[str, Any] = given if isinstance(given, dict) else given.to_dict()
    is_named = any(quantisation.get(key) for key in ("quant_method", "load_in_4bit", "load_in_8bit"))
    if not (is_named and AutoHfQuantizer.supports_quant_method(quantisation)):
        method = quantisation.get("quant_method") or "a method that config.json does not name"
        raise AttnwhError(
            f"{name} is quantised with {method}, which transformers cannot read, so its weights would be wrong. "
            "Use the unquantised checkpoint, or one quantised with a supported method, such as bitsandbytes."
        )
    return quantisation


def for_loading(name: str, config: Any, *, trusted: bool) -> Any:
    """A copy of the configuration to pass to `from_pretrained`.

    If the weights would need code from the hub and that code is not `trusted`, the copy asks to dequantise them.
    """
    quantisation = checked_quantisation(name, config)
    config = copy.deepcopy(config)
    if quantisation.get("quant_method") in WITH_HUB_CODE and not trusted:
        note(
            f"The {quantisation['quant_method']} weights of {name} are dequantised, which takes more memory. "
            "To run them as they are on a GPU, transformers needs code from the hub: --trust-remote-code allows that."
        )
        _config_with_quantisation(config).quantization_config = quantisation | {"dequantize": True}
    return config


def _config_with_quantisation(config: Any) -> Any:
    """The configuration that has the quantisation settings: the model's, its language model's, or None."""
    both = (config, config.get_text_config(decoder=True))
    return next((each for each in both if getattr(each, "quantization_config", None)), None)
