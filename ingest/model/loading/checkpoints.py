"""Loading a checkpoint: by alias, hub name or folder, whole or not at all."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from attnwh.ingest.model.loading import lora, tokenizers
from attnwh.ingest.model.loading.identity import identify
from attnwh.ingest.model.loading.messages import loading, quiet
from attnwh.ingest.model.loading.outline import Outline
from attnwh.ingest.model.loading.tasks import SEQ2SEQ, loader_for, require_decoder, task_of
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.network.decoder import Decoder
from attnwh.ingest.model.network.network import Network
from attnwh.ingest.model.settings import ALIASES, ModelSettings
from attnwh.ingest.model.tokenizer import Tokenizer
from attnwh.support import AttnwhError, note
from attnwh.support.devices import choose_device


def load(settings: ModelSettings) -> Model:
    """The model, ready to run. The last one loaded is kept, so a second run over it loads nothing."""
    if isinstance(settings.model, torch.nn.Module):
        return _adopt(settings)
    seed, stack = settings.seed if settings.random_init else 0, settings.stack if settings.decodes else None
    settings = _resolved(replace(settings, seed=seed, stack=stack))
    return _load(settings, tuple(file.stat().st_mtime_ns for file in sorted(Path(settings.model).glob("*"))))


def outline(settings: ModelSettings) -> Outline:
    """What can be known of the model without loading its weights."""
    if isinstance(settings.model, torch.nn.Module):
        return Outline.of(settings.model.config, load(settings).tokenizer, settings.stack)
    with _opened(_resolved(settings)) as (_, _, config, original):
        return Outline.of(config, tokenizers.wrapped(original), settings.stack)


def _adopt(settings: ModelSettings) -> Model:
    """Ready a model in memory. It is run through a twin that shares its weights, so the caller's stays as it is."""
    given = lora.unwrapped(settings.model)
    if not isinstance(given, transformers.PreTrainedModel) or settings.random_init or settings.device_map:
        raise AttnwhError(
            "A model in memory must be a transformers model, and is used with the weights and device map it has."
        )
    name, original = given.name_or_path or type(given).__name__, settings.tokenizer
    if original is None:
        if not given.name_or_path:
            raise AttnwhError("The model was not loaded from anywhere that has its tokenizer. Pass tokenizer= too.")
        with loading(name):
            original = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=settings.trust_remote_code)
    shared = {
        id(w): torch.nn.Parameter(w.detach(), False) if w.requires_grad else copy.copy(w) for w in given.parameters()
    }
    twin = copy.deepcopy(given, shared)
    twin.config.architectures = [type(twin).__name__]
    if settings.dtype != "auto" and not _is_placed(twin) and twin.dtype != (dtype := getattr(torch, settings.dtype)):
        twin = torch.nn.Module.to(twin, dtype)
    if settings.decodes:
        require_decoder(twin.config)
    return _ready(name, None, task_of(twin.config), twin, original, set(), settings)


def with_new_head(settings: ModelSettings, task: str, **configured: Any) -> Any:
    """A fresh copy of a model to train, with the output head of `task`. `configured` goes into its configuration."""
    settings = _resolved(settings)
    with loading(settings.model), torch.random.fork_rng(devices=[]):
        if lora.Adapter.find(settings.model, settings.revision):
            raise AttnwhError("finetune trains whole models. Merge the adapter first, with peft's merge_and_unload.")
        config = transformers.AutoConfig.from_pretrained(settings.model, **_origin(settings))
        config.update(configured)
        torch.manual_seed(settings.seed)
        return _weights(settings, config, loader_for(config, task))[0]


def _resolved(settings: ModelSettings) -> ModelSettings:
    """The settings in a form that is the same whenever they load the same model."""
    if not isinstance(settings.model, str | Path):
        raise AttnwhError("This needs the model's name or folder. Save it with save_pretrained, and pass the folder.")
    return replace(settings, model=resolve(settings.model), tokenizer=None, device=str(choose_device(settings.device)))


def _origin(settings: ModelSettings) -> dict[str, Any]:
    return {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}


def resolve(model: str | Path) -> str:
    """The hub name or folder that --model means. An alias wins over a folder of that name, which `./name` reaches."""
    if isinstance(model, str) and model in ALIASES:
        return ALIASES[model]
    path = Path(model).expanduser()
    if (path / "config.json").is_file() or (path / "adapter_config.json").is_file():
        return str(path.resolve())
    if path.exists() or path.is_absolute() or str(model).startswith("."):
        raise AttnwhError(f"{path} is not a folder with a config.json. Give --model one that save_pretrained wrote.")
    return str(model)


@lru_cache(maxsize=1)
def _load(settings: ModelSettings, saved: tuple[int, ...]) -> Model:
    """Load a checkpoint. `saved` has the times of a folder's files, so that one which changed is loaded again."""
    name = settings.model
    with _opened(settings) as (base, adapter, config, original):
        task, model, missing = _with_head(base, config, adapter)
        snapshot = adapter.folder if adapter else Path(str(_file(settings, "config.json"))).parent
    if lost := sorted(key for key in missing if "pooler" not in key):
        raise AttnwhError(
            f"{len(lost)} of the weights of {name} did not load, such as {lost[0]}, and would be random. "
            "Save the model again with save_pretrained, so that its weights match its config.json."
        )
    return _ready(name, None if Path(name).exists() else snapshot.name, task, model, original, missing, settings)


@contextmanager
def _opened(settings: ModelSettings) -> Iterator[tuple[ModelSettings, lora.Adapter | None, Any, Any]]:
    """All of a checkpoint but its weights: where they are, any adapter, the configuration and the tokenizer."""
    with loading(settings.model):
        adapter = lora.Adapter.find(settings.model, settings.revision)
        with adapter.base() if adapter else nullcontext((settings.model, settings.revision)) as (source, revision):
            base = replace(settings, model=source, revision=revision)
            # An adapter may come with a configuration and a tokenizer of its own.
            own = settings if not adapter or _file(settings, "config.json") else base
            config = transformers.AutoConfig.from_pretrained(own.model, **_origin(own))
            if settings.decodes:
                require_decoder(config)
            own = settings if not adapter or _file(settings, "tokenizer_config.json") else base
            yield base, adapter, config, transformers.AutoTokenizer.from_pretrained(own.model, **_origin(own))


def _file(settings: ModelSettings, name: str) -> str | None:
    return cached_file(settings.model, name, revision=settings.revision, _raise_exceptions_for_missing_entries=False)


def _with_head(settings: ModelSettings, config: Any, adapter: lora.Adapter | None) -> tuple[str | None, Any, set[str]]:
    """A model with the output head that it was trained with, that head's task, and the weights that did not load."""
    task = SEQ2SEQ if settings.decodes else task_of(config)
    model, missing = _weights(settings, config, (adapter and adapter.loader(config)) or loader_for(config, task))
    if adapter and not settings.random_init:
        note(f"Applying the adapter in {adapter.folder}.")
        model.config.architectures = [type(model).__name__]
        return task_of(model.config), model, adapter.apply(model, missing)
    if missing and task not in (None, SEQ2SEQ):  # the output head may be all that is missing
        note(f"The output head is left out, since {min(missing)} did not load.")
        return None, *_weights(settings, config, loader_for(config, None))
    return task, model, missing


def _weights(settings: ModelSettings, config: Any, loader: Any) -> tuple[Any, set[str]]:
    dtype = (config.dtype or "auto") if settings.dtype == "auto" else getattr(torch, settings.dtype)
    if settings.random_init:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            dtype, trusted = torch.float32 if dtype == "auto" else dtype, settings.trust_remote_code
            model = loader.from_config(config, trust_remote_code=trusted, dtype=dtype, attn_implementation="eager")
        return _in_one_type(model, dtype), set()
    quantised = getattr(config, "quantization_config", None)  # and so cannot be moved once it is loaded
    model, report = loader.from_pretrained(
        settings.model,
        config=copy.deepcopy(config),
        dtype=dtype,
        attn_implementation="eager",  # which the tap is checked against
        device_map=settings.devices or ({"": settings.device} if quantised else None),
        weights_only=True,  # a .bin file is a pickle, and may give tensors only
        use_kernels=False,  # on a GPU, transformers would fetch code from the hub and run it
        ignore_mismatched_sizes=True,  # reported by the caller, in our words
        output_loading_info=True,
        **_origin(settings),
    )
    missing = set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}
    computed = tuple(f"{name}." for name, part in model.named_modules() if "Sinusoidal" in type(part).__name__)
    return _in_one_type(model, model.config.dtype), {key for key in missing if not key.startswith(computed)}


def _in_one_type(model: Any, dtype: Any) -> Any:
    """XLNet makes its attention's weights in float32, whatever it is asked for."""
    return model.to(dtype) if model.config.model_type == "xlnet" else model


def _is_placed(model: Any) -> bool:
    return bool(getattr(model, "hf_device_map", None) or getattr(model, "is_quantized", False))


def _ready(
    name: str, revision: str | None, task: str | None, model: Any, original: Any, missing: set[str], how: ModelSettings
) -> Model:
    tokenizer: Tokenizer = tokenizers.checked(name, original, model)
    identity = identify(model, tokenizer, missing)
    model = (model if _is_placed(model) else model.to(choose_device(how.device))).eval().requires_grad_(False)
    with quiet():
        network = Decoder(model, str(how.stack)) if how.decodes else Network(model)
    task = SEQ2SEQ if how.decodes and model.get_output_embeddings() is not None else task
    return Model(name, revision, identity, str(model.dtype).removeprefix("torch."), task, network, tokenizer)
