"""Checking that a checkpoint's weights all reach the model, and that they are read as what they are."""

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
# What published checkpoints have left over: ELECTRA's projection where the sizes need none, and DeBERTa-v3's copies.
LEFT_OVER = re.compile(r"(^|\.)(embeddings_project\.(weight|bias)|[a-z]+_embeddings\._weight)$")
# Task heads that transformers keeps inside a model's body.
HEADS_IN_BODY = ("pooler", "contact_head")
# The methods that transformers runs with code from the hub, unless it is told to dequantise the weights.
WITH_HUB_CODE = ("mxfp4", "fp8", "mxfp8", "metal")


def refuse_unused(name: str, model: Any, unused: Collection[str]) -> None:
    """Refuse a checkpoint with weights that the model has no place for, unless they belong to another task's head."""
    modules = dict(model.named_modules())
    suspect = (key for key in unused if not (CONSTANTS.search(key) or LEFT_OVER.search(key)))
    if lost := sorted(key for key in suspect if _is_in_what_runs(key, model, modules)):
        raise AttnwhError(
            f"{name} has {counted_as(len(lost), 'weight')} that {type(model).__name__} does not use, such as "
            f"{lost[0]}, so its numbers would be those of another model. The checkpoint may be quantised, need its own "
            "code (--trust-remote-code), have the wrong config.json, or use a setting that transformers no longer "
            "has. Only if you know that the model was trained without those weights, remove them from the checkpoint."
        )


def _is_in_what_runs(key: str, model: Any, modules: dict[str, Any]) -> bool:
    """Whether an unused weight lies in the model's body, or in a layer of the head that is run."""
    owner = modules.get(key.rpartition(".")[0])
    if owner is not None and owner is not model and not list(owner.children()):
        return True
    within_body = key.removeprefix(f"{model.base_model_prefix}.")
    part = within_body.partition(".")[0]
    if part in HEADS_IN_BODY or _predicts_further_tokens(within_body, model.config.get_text_config()):
        return False
    return within_body != key or part in dict(model.base_model.named_children())


def _predicts_further_tokens(key: str, config: Any) -> bool:
    """Whether a weight is of a head for multi-token prediction, which is saved as layers above the model's last."""
    layer, extra = re.search(r"\blayers\.([0-9]+)\.", key), getattr(config, "num_nextn_predict_layers", None)
    return bool(layer and extra and 0 <= int(layer[1]) - config.num_hidden_layers < extra)


def quantisation(name: str, config: Any) -> dict[str, Any]:
    """How a checkpoint is quantised, if it is. transformers would ignore a method that it does not know."""
    found = _holder(config)
    if found is None:
        return {}
    given = found.quantization_config
    described: dict[str, Any] = given if isinstance(given, dict) else given.to_dict()
    is_named = any(described.get(key) for key in ("quant_method", "load_in_4bit", "load_in_8bit"))
    if not (is_named and AutoHfQuantizer.supports_quant_method(described)):
        method = described.get("quant_method") or "a method that config.json does not name"
        raise AttnwhError(
            f"{name} is quantised with {method}, which transformers cannot read, so its weights would be wrong. "
            "Use the checkpoint that it was made from, or one quantised with another method, such as bitsandbytes."
        )
    return described


def for_loading(name: str, config: Any, *, trusted: bool) -> Any:
    """A copy of the configuration to load with. Unless code from the hub is `trusted`, none is needed to run it."""
    config, described = copy.deepcopy(config), quantisation(name, config)
    if described.get("quant_method") in WITH_HUB_CODE and not trusted:
        note(
            f"The {described['quant_method']} weights of {name} are dequantised, which takes more memory. "
            "To run them as they are on a GPU, transformers needs code from the hub: --trust-remote-code allows that."
        )
        _holder(config).quantization_config = described | {"dequantize": True}
    return config


def _holder(config: Any) -> Any:
    """The configuration that describes the quantisation: the model's, or that of its text side. None if neither."""
    both = (config, config.get_text_config(decoder=True))
    return next((each for each in both if getattr(each, "quantization_config", None)), None)
