"""Loading a checkpoint: by alias, hub name or folder, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from attnwh.models.loading import in_memory, lora, tokenizers, weights
from attnwh.models.loading.code import no_code_from_hub
from attnwh.models.loading.embedders import Embedder
from attnwh.models.loading.identity import identify
from attnwh.models.loading.messages import loading, quiet
from attnwh.models.loading.outline import Outline
from attnwh.models.loading.tasks import SEQ2SEQ, loader_for, require_decoder, require_text, task_of
from attnwh.models.model import Model
from attnwh.models.network.decoder import Decoder
from attnwh.models.network.network import Network
from attnwh.models.settings import ALIASES, ModelSettings
from attnwh.support import AttnwhError, note
from attnwh.support.devices import choose_device


@dataclass(frozen=True)
class _Checkpoint:
    """All of a checkpoint but its weights."""

    base: ModelSettings  # where those are
    adapter: lora.Adapter | None
    config: Any
    tokenizer: Any
    embedder: Embedder | None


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
        model = load(settings)
        return Outline.of(settings.model.config, model.tokenizer, model.embedder, settings.stack)
    with _opened(_resolved(settings)) as found:
        tokenizer = tokenizers.wrapped(found.tokenizer, lower_case=bool(found.embedder and found.embedder.lower_case))
        return Outline.of(found.config, tokenizer, found.embedder, settings.stack)


def _adopt(settings: ModelSettings) -> Model:
    """Ready a model in memory. A tokenizer that is given with it is used as it is."""
    given = lora.unwrapped(settings.model)
    if not isinstance(given, transformers.PreTrainedModel) or settings.random_init or settings.device_map:
        raise AttnwhError(
            "A model in memory must be a transformers model, and is used with the weights and device map it has."
        )
    name, original, embedder = given.name_or_path or type(given).__name__, settings.tokenizer, None
    require_text(name, given.config)
    weights.quantisation(name, given.config)
    if original is None:
        if not given.name_or_path:
            raise AttnwhError("The model was not loaded from anywhere that has its tokenizer. Pass tokenizer= too.")
        with loading(name):
            original = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=settings.trust_remote_code)
            embedder = Embedder.find(partial(_file, replace(settings, model=name)), original)
    twin = in_memory.twin_of(given)
    if settings.dtype != "auto" and not _is_placed(twin) and twin.dtype != (dtype := getattr(torch, settings.dtype)):
        with quiet():
            in_memory.convert(twin, dtype)
        twin = _in_one_type(twin, dtype)
    if settings.decodes:
        require_decoder(twin.config)
    return _ready(name, None, task_of(twin.config), twin, original, embedder, set(), settings)


def with_new_head(settings: ModelSettings, task: str, **configured: Any) -> Any:
    """A fresh copy of a model to train, with the output head of `task`. `configured` goes into its configuration."""
    settings = _resolved(settings)
    with loading(settings.model), torch.random.fork_rng(devices=[]):
        if lora.Adapter.find(settings.model, settings.revision):
            raise AttnwhError("finetune trains whole models. Merge the adapter first, with peft's merge_and_unload.")
        config = transformers.AutoConfig.from_pretrained(settings.model, **_origin(settings))
        config.update(configured)
        torch.manual_seed(settings.seed)
        return _weights(settings.model, settings, config, loader_for(config, task))[0]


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
    with _opened(settings) as found:
        task, model, missing = _with_head(name, found)
        snapshot = found.adapter.folder if found.adapter else Path(str(_file(settings, "config.json"))).parent
    if lost := sorted(key for key in missing if "pooler" not in key):
        raise AttnwhError(
            f"{len(lost)} of the weights of {name} did not load, such as {lost[0]}, and would be random. "
            "Save the model again with save_pretrained, so that its weights match its config.json."
        )
    revision = None if Path(name).exists() else snapshot.name
    return _ready(name, revision, task, model, found.tokenizer, found.embedder, missing, settings)


@contextmanager
def _opened(settings: ModelSettings) -> Iterator[_Checkpoint]:
    with loading(settings.model):
        adapter = lora.Adapter.find(settings.model, settings.revision)
        with adapter.base() if adapter else nullcontext((settings.model, settings.revision)) as (source, revision):
            base = replace(settings, model=source, revision=revision)
            # An adapter may come with a configuration and a tokenizer of its own.
            own = settings if not adapter or _file(settings, "config.json") else base
            config = transformers.AutoConfig.from_pretrained(own.model, **_origin(own))
            require_text(settings.model, config)
            if not settings.random_init:
                weights.quantisation(settings.model, config)
            if settings.decodes:
                require_decoder(config)
            own = settings if not adapter or _file(settings, "tokenizer_config.json") else base
            tokenizer = transformers.AutoTokenizer.from_pretrained(own.model, **_origin(own))
            yield _Checkpoint(base, adapter, config, tokenizer, Embedder.find(partial(_file, own), tokenizer))


def _file(settings: ModelSettings, name: str) -> str | None:
    return cached_file(settings.model, name, revision=settings.revision, _raise_exceptions_for_missing_entries=False)


def _with_head(name: str, found: _Checkpoint) -> tuple[str | None, Any, set[str]]:
    """A model with the output head that it was trained with, that head's task, and the weights that did not load."""
    settings, config, adapter = found.base, found.config, found.adapter
    task = SEQ2SEQ if settings.decodes else task_of(config)
    model, missing = _weights(name, settings, config, (adapter and adapter.loader(config)) or loader_for(config, task))
    if adapter and not settings.random_init:
        note(f"Applying the adapter in {adapter.folder}.")
        model.config.architectures = [type(model).__name__]
        return task_of(model.config), model, adapter.apply(model, missing)
    if missing and task not in (None, SEQ2SEQ):  # the output head may be all that is missing
        note(f"The output head is left out, since {min(missing)} did not load.")
        return None, *_weights(name, settings, config, loader_for(config, None))
    return task, model, missing


def _weights(name: str, settings: ModelSettings, config: Any, loader: Any) -> tuple[Any, set[str]]:
    dtype = (config.dtype or "auto") if settings.dtype == "auto" else getattr(torch, settings.dtype)
    if settings.random_init:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            dtype, trusted = torch.float32 if dtype == "auto" else dtype, settings.trust_remote_code
            model = loader.from_config(config, trust_remote_code=trusted, dtype=dtype, attn_implementation="eager")
        return _in_one_type(model, dtype), set()
    quantised = weights.quantisation(name, config)  # and so cannot be moved once it is loaded
    with no_code_from_hub(name, unless=settings.trust_remote_code):
        model, report = loader.from_pretrained(
            settings.model,
            config=weights.for_loading(name, config, trusted=settings.trust_remote_code),
            dtype=dtype,
            attn_implementation="eager",  # which the tap is checked against
            device_map=settings.devices or ({"": settings.device} if quantised else None),
            weights_only=True,  # a .bin file is a pickle, and may give tensors only
            use_kernels=False,  # on a GPU, transformers would fetch code from the hub and run it
            ignore_mismatched_sizes=True,  # reported by the caller, in our words
            output_loading_info=True,
            **_origin(settings),
        )
    weights.refuse_unused(name, model, report["unexpected_keys"])
    missing = set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}
    computed = tuple(f"{path}." for path, part in model.named_modules() if "Sinusoidal" in type(part).__name__)
    return _in_one_type(model, model.config.dtype), {key for key in missing if not key.startswith(computed)}


def _in_one_type(model: Any, dtype: Any) -> Any:
    """XLNet makes its attention's weights in float32, whatever it is asked for."""
    return model.to(dtype) if model.config.model_type == "xlnet" else model


def _is_placed(model: Any) -> bool:
    return bool(getattr(model, "hf_device_map", None) or getattr(model, "is_quantized", False))


def _ready(
    name: str,
    revision: str | None,
    task: str | None,
    model: Any,
    original: Any,
    embedder: Embedder | None,
    missing: set[str],
    how: ModelSettings,
) -> Model:
    tokenizer = tokenizers.wrapped(original, lower_case=bool(embedder and embedder.lower_case))
    tokenizers.check(name, tokenizer, model)
    identity = identify(model, tokenizer, missing, trusted=how.trust_remote_code)
    model = (model if _is_placed(model) else model.to(choose_device(how.device))).eval().requires_grad_(False)
    with quiet(), no_code_from_hub(name, unless=how.trust_remote_code):  # some kernels are fetched at the first pass
        network = Decoder(model, str(how.stack)) if how.decodes else Network(model, given_types=tokenizer.gives_types)
    task = SEQ2SEQ if how.decodes and model.get_output_embeddings() is not None else task
    dtype = str(model.dtype).removeprefix("torch.")
    return Model(name, revision, identity, dtype, task, network, tokenizer, embedder)
