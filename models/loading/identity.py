"""What tells one model from another: the columns `model_hash`, `config_hash`, `buffer_hash` and `code` of `runs`."""

import hashlib
import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import align_module_device
from transformers import PreTrainedConfig

from attnwh.models.loading.code import code_of, has_unused_code
from attnwh.models.tokenizer import Tokenizer
from attnwh.schema.folder import ANY_OWN_CODE, STOCK_CODE

# What a configuration says of where it came from and how to call the model, rather than of what the model computes.
INCIDENTAL = ("_", "transformers_", "architectures", "dtype", "use_cache", "use_mems", "output_", "return_dict")


@dataclass(frozen=True)
class Identity:
    model_hash: str
    config_hash: str
    buffer_hash: str
    code: str
    model_type: str
    headless_hash: str | None  # the model_hash that release 1.0 gave a model whose output head it dropped
    has_untrusted_code: bool  # whether the checkpoint has code of its own, which is not trusted to run

    @property
    def columns(self) -> dict[str, str]:
        """What a run records of it."""
        names = ("model_hash", "config_hash", "buffer_hash", "code", "model_type")
        return {name: getattr(self, name) for name in names}

    def difference_from(self, stored: Mapping[str, Any]) -> str | None:
        """How the model of a run differs from this one, if it does. Earlier releases recorded only some `columns`."""
        model_hash, config_hash, code = stored["model_hash"], stored.get("config_hash"), stored.get("code")
        if code == ANY_OWN_CODE:
            if self.has_untrusted_code:
                return "other code (the checkpoint's own, which needs --trust-remote-code)"
        elif code == STOCK_CODE != self.code:
            return "other code (that of transformers, without --trust-remote-code)"
        elif code not in (None, self.code):
            which = "the checkpoint's own, which needs --trust-remote-code" if self.has_untrusted_code else code
            return f"other code ({which})"
        if model_hash != self.model_hash and (config_hash or model_hash != self.headless_hash):
            return "other weights"
        if stored.get("buffer_hash") not in (None, self.buffer_hash):
            return "other weights in its saved buffers"
        same = config_hash in (None, self.config_hash)
        return None if same else "another configuration, tokenizer or chat template"


def identify(model: Any, tokenizer: Tokenizer, missing: Collection[str], *, trusted: bool) -> Identity:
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
    return Identity(
        model_hash=_digest(start, labels, *digests.values()),
        config_hash=_digest(settings.encode()),
        buffer_hash=_of_buffers(model, missing),
        code=code_of(model, tokenizer.original),
        model_type=config.model_type,
        headless_hash=headless,
        has_untrusted_code=has_unused_code(model, tokenizer.original) and not trusted,
    )


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _of_weight(model: Any, name: str) -> bytes:
    path, _, own = name.rpartition(".")
    module = model.get_submodule(path)
    with align_module_device(module):  # which fetches it, if it is offloaded
        return _of_tensor(getattr(module, own))


def _of_buffers(model: Any, missing: Collection[str]) -> str:
    """A digest of the saved tensors that are not parameters, such as a router's bias or a quantised layer's scales."""
    others = {*missing, *(name for name, _ in model.named_parameters(remove_duplicate=False))}
    saved = {name: own for name, own in model.state_dict().items() if name not in others and torch.is_tensor(own)}
    return _digest(*(_of_weight(model, name) if own.is_meta else _of_tensor(own) for name, own in saved.items()))


def _of_tensor(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()


def _chosen(config: Any) -> dict[str, Any]:
    """A configuration without its defaults, so that a setting which transformers adds later changes nothing."""
    return {
        name: _chosen(value) if isinstance(value, PreTrainedConfig) else _as_saved(value)
        for name, value in vars(config).items()
        if not name.startswith(INCIDENTAL) and _as_saved(value) != _as_saved(getattr(type(config), name, None))
    }


def _as_saved(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda other: other.to_dict() if hasattr(other, "to_dict") else None))
