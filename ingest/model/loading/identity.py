"""What tells one model from another: `runs.model_hash` and `runs.config_hash`."""

import hashlib
import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import align_module_device
from transformers import PreTrainedConfig

from attnwh.ingest.model.tokenizer import Tokenizer

# What a configuration says of where it came from and how to call the model, rather than of what the model computes.
INCIDENTAL = ("_", "transformers_", "architectures", "dtype", "use_cache", "use_mems", "output_", "return_dict")


@dataclass(frozen=True)
class Identity:
    model_hash: str
    config_hash: str
    headless_hash: str | None  # the model_hash that release 1.0 gave a model whose output head it dropped

    def unlike(self, model_hash: str, config_hash: str | None) -> str | None:
        """How the model of a run differs from this one, if it does. Release 1.0 recorded no config_hash."""
        if model_hash != self.model_hash and (config_hash or model_hash != self.headless_hash):
            return "other weights"
        same = config_hash in (None, self.config_hash)
        return None if same else "another configuration, tokenizer or chat template"


def identify(model: Any, tokenizer: Tokenizer, missing: Collection[str]) -> Identity:
    """The weights are hashed by their values, not their names, which change between versions of transformers."""
    config = model.config
    names = {id(weight): name for name, weight in model.named_parameters() if name not in missing}
    offloaded = any(weight.is_meta for weight in model.parameters())
    with ThreadPoolExecutor(1 if offloaded else torch.get_num_threads()) as pool:
        digests = dict(zip(names, pool.map(lambda name: _of_weight(model, name), names.values()), strict=True))
    shape = (config.model_type, getattr(config.get_text_config(), "num_attention_heads", None))
    start = json.dumps([shape, tokenizer.vocabulary()]).encode()
    classifies = type(model).__name__.endswith("ForSequenceClassification")  # other labels make other answers right
    labels = json.dumps(sorted(config.id2label.items())).encode() if classifies else b""
    headless = None
    if config.is_encoder_decoder or type(model).__name__.endswith("ForConditionalGeneration"):
        body = model.get_encoder() if config.model_type in ("t5", "mt5") else model.base_model
        headless = _digest(start, *(digests.get(id(weight), b"") for weight in body.parameters()))
    adapters = [
        [part.active_adapters, part.disable_adapters, getattr(part, "scaling", None)]
        for part in model.modules()
        if hasattr(part, "base_layer")
    ]
    settings = json.dumps([_chosen(config), tokenizer.settings(), adapters], sort_keys=True, default=str)
    return Identity(_digest(start, labels, *digests.values()), _digest(settings.encode()), headless)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _of_weight(model: Any, name: str) -> bytes:
    path, _, own = name.rpartition(".")
    module = model.get_submodule(path)
    with align_module_device(module):  # which fetches it, if it is offloaded
        weight = getattr(module, own).detach().cpu()
        return hashlib.sha256(weight.reshape(-1).view(torch.uint8).numpy().data).digest()


def _chosen(config: Any) -> dict[str, Any]:
    """A configuration without its defaults, so that a setting which transformers adds later changes nothing."""
    return {
        name: _chosen(value) if isinstance(value, PreTrainedConfig) else _as_saved(value)
        for name, value in vars(config).items()
        if not name.startswith(INCIDENTAL) and _as_saved(value) != _as_saved(getattr(type(config), name, None))
    }


def _as_saved(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda other: other.to_dict() if hasattr(other, "to_dict") else None))
