"""Hashes that tell one model from another: the columns `model_hash`, `config_hash`, `buffer_hash` and `code` of `runs`.

A command that runs a stored run's model again compares them, so that it never mixes the numbers of two models.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import align_module_device
from transformers import PreTrainedConfig

from attnwh.models.loading.code import describe_code, has_unused_code
from attnwh.models.tokenizer import Tokenizer
from attnwh.schema.older_formats import ANY_OWN_CODE, has_format_1_hash, module_hashed_in_format_1
from attnwh.schema.tables import STOCK_CODE

# The prefixes of configuration keys that are not hashed. They say where a model came from or how it is called, and do
# not change what it computes.
NOT_HASHED = ("_", "transformers_", "architectures", "dtype", "use_cache", "use_mems", "output_", "return_dict")
CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")


@dataclass(frozen=True)
class Identity:
    model_hash: str  # of the parameters, the vocabulary and a classifier's labels
    config_hash: str  # of the configuration, the tokenizer's settings and the adapters' settings
    buffer_hash: str  # of the saved tensors that are not parameters
    code: str
    model_type: str
    format_1_hash: str | None  # see `module_hashed_in_format_1`
    has_untrusted_code: bool  # whether the checkpoint has its own code, and --trust-remote-code was not given
    has_processor: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """The values that are stored in `runs`."""
        names = ("model_hash", "config_hash", "buffer_hash", "code", "model_type")
        return {name: getattr(self, name) for name in names}

    def difference_from(self, stored: Mapping[str, Any]) -> str | None:
        """A phrase that says how a run's model differs from this one, such as "other weights". None if it is the same.

        `stored` holds the run's `columns`. Earlier releases recorded only some of them, and the rest are not compared.
        """
        model_hash, config_hash, code = stored["model_hash"], stored.get("config_hash"), stored.get("code")
        needs_trust = "other code (the checkpoint's own, which needs --trust-remote-code)"
        if code == ANY_OWN_CODE:
            if self.has_untrusted_code:
                return needs_trust
        elif code not in (None, self.code):
            if code == STOCK_CODE:
                return "other code (that of transformers, without --trust-remote-code)"
            return needs_trust if self.has_untrusted_code else f"other code ({code})"
        if model_hash != self.model_hash and not has_format_1_hash(stored, self.format_1_hash):
            return "other weights"
        if stored.get("buffer_hash") not in (None, self.buffer_hash):
            return "other weights in its saved buffers"
        if config_hash not in (None, self.config_hash):
            return "another configuration, tokenizer or chat template" + (
                ", or processor" if self.has_processor else ""
            )
        return None


def identify(
    model: Any, tokenizer: Tokenizer, missing: Collection[str], *, trusted: bool, processor: Any = None
) -> Identity:
    """Hash a loaded model. The weights that are `missing` from its checkpoint are random, and are left out.

    Only the weights' values are hashed, since their names change between versions of transformers. `processor` is the
    settings of the processor, if the model is given images or sound.
    """
    config, class_name = model.config, type(model).__name__
    digests = _hash_parameters(model, missing)
    shape = (config.model_type, getattr(config.get_text_config(), "num_attention_heads", None))
    prefix = json.dumps([shape, tokenizer.vocabulary()]).encode()
    labels = b""
    if class_name.endswith(CLASSIFIERS):  # the labels decide which predictions count as correct
        labels = json.dumps(sorted(config.id2label.items())).encode()
    body, format_1_hash = module_hashed_in_format_1(model), None
    if body is not None:
        format_1_hash = _sha256(prefix, *(digests.get(id(weight), b"") for weight in body.parameters()))
    adapters = [
        [module.active_adapters, module.disable_adapters, getattr(module, "scaling", None)]
        for module in model.modules()
        if hasattr(module, "base_layer")
    ]
    hashed = [_without_defaults(config), tokenizer.settings(), adapters, *([processor] if processor else [])]
    settings = json.dumps(hashed, sort_keys=True, default=str)
    return Identity(
        model_hash=_sha256(prefix, labels, *digests.values()),
        config_hash=_sha256(settings.encode()),
        buffer_hash=_hash_buffers(model, missing),
        code=describe_code(model, tokenizer.original),
        model_type=config.model_type,
        format_1_hash=format_1_hash,
        has_untrusted_code=has_unused_code(model, tokenizer.original) and not trusted,
        has_processor=bool(processor),
    )


def _sha256(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _hash_parameters(model: Any, missing: Collection[str]) -> dict[int, bytes]:
    """Each parameter's hash, by the `id` of its tensor and in the model's order."""
    names = {id(weight): name for name, weight in model.named_parameters() if name not in missing}
    is_offloaded = any(weight.is_meta for weight in model.parameters())
    with ThreadPoolExecutor(1 if is_offloaded else torch.get_num_threads()) as pool:
        digests = pool.map(lambda name: _hash_named_tensor(model, name), names.values())
        return dict(zip(names, digests, strict=True))


def _hash_buffers(model: Any, missing: Collection[str]) -> str:
    """A hash of the saved tensors that are not parameters, such as a router's bias or a quantised layer's scales."""
    skipped = {*missing, *(name for name, _ in model.named_parameters(remove_duplicate=False))}
    digests = []
    for name, value in model.state_dict().items():
        if name not in skipped and torch.is_tensor(value):
            digests.append(_hash_named_tensor(model, name) if value.is_meta else _hash_tensor(value))
    return _sha256(*digests)


def _hash_named_tensor(model: Any, name: str) -> bytes:
    path, _, attribute = name.rpartition(".")
    module = model.get_submodule(path)
    with align_module_device(module):  # brings the module's tensors into memory if they are offloaded
        return _hash_tensor(getattr(module, attribute))


def _hash_tensor(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()


def _without_defaults(config: Any) -> dict[str, Any]:
    """The settings of a configuration that differ from their defaults.

    Defaults are left out so that the hash stays the same when a later transformers adds a setting.
    """
    changed = {}
    for name, value in vars(config).items():
        if name.startswith(NOT_HASHED) or _as_json(value) == _as_json(getattr(type(config), name, None)):
            continue
        changed[name] = _without_defaults(value) if isinstance(value, PreTrainedConfig) else _as_json(value)
    return changed


def _as_json(value: Any) -> Any:
    """A value as it would be after saving it to JSON and loading it again: a tuple becomes a list, for example."""
    return json.loads(json.dumps(value, default=lambda other: other.to_dict() if hasattr(other, "to_dict") else None))
