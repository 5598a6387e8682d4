"""Loading a checkpoint: by alias, hub name or folder, whole or not at all."""

import copy
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from attnwh.ingest.model.adapters import family_of
from attnwh.ingest.model.load_messages import loading
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.settings import ALIASES, ModelSettings
from attnwh.ingest.model.tokenizer import Tokenizer
from attnwh.support import AttnwhError
from attnwh.support.devices import choose_device

# What a checkpoint was trained for, by the end of its architecture's name.
TASKS = {
    "ForSequenceClassification": "classification",
    "ForQuestionAnswering": "qa",
    "ForQuestionAnsweringSimple": "qa",
    "ForMaskedLM": "masked",
    "ForPreTraining": "masked",
    "ForCausalLM": "causal",
    "LMHeadModel": "causal",
}
CLASSES = {
    "classification": "AutoModelForSequenceClassification",
    "qa": "AutoModelForQuestionAnswering",
    "masked": "AutoModelForMaskedLM",
    "causal": "AutoModelForCausalLM",
}


def load(settings: ModelSettings) -> Model:
    """The model, ready to run. The last one loaded is kept, so a second run over it loads nothing."""
    if isinstance(settings.model, torch.nn.Module):
        return _adopt(settings)
    settings = _resolved(replace(settings, seed=settings.seed if settings.random_init else 0))
    return _load(settings, tuple(file.stat().st_mtime_ns for file in sorted(Path(settings.model).glob("*"))))


def _adopt(settings: ModelSettings) -> Model:
    """Ready a model in memory. It is run through a twin that shares its weights, so the caller's stays as it is."""
    given = settings.model
    if not isinstance(given, transformers.PreTrainedModel) or settings.random_init:
        raise AttnwhError("A model in memory must be a transformers model, and is used with the weights it has.")
    name, original = given.name_or_path or type(given).__name__, settings.tokenizer
    if original is None:
        if not given.name_or_path:
            raise AttnwhError("The model was not loaded from anywhere that has its tokenizer. Pass tokenizer= too.")
        with loading(name):
            original = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=settings.trust_remote_code)
    shared = {id(weight): torch.nn.Parameter(weight.detach(), requires_grad=False) for weight in given.parameters()}
    twin = copy.deepcopy(given, shared)
    twin.set_attn_implementation("eager")
    twin.config.architectures = [type(twin).__name__]
    if twin.dtype != (dtype := getattr(torch, settings.dtype)):
        twin = torch.nn.Module.to(twin, dtype)
    device = str(choose_device(settings.device))
    return _ready(name, None, task_of(twin.config), twin, Tokenizer(original), set(), device)


def with_new_head(settings: ModelSettings, task: str, **configured: Any) -> Any:
    """A fresh copy of a model to train, with the output head of `task`. `configured` goes into its configuration."""
    settings = _resolved(settings)
    with loading(settings.model), torch.random.fork_rng(devices=[]):
        config = transformers.AutoConfig.from_pretrained(settings.model, **_origin(settings))
        config.update(configured)
        torch.manual_seed(settings.seed)
        return _weights(settings, config, task)[0]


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
    if (path / "config.json").is_file():
        return str(path.resolve())
    if path.exists() or path.is_absolute() or str(model).startswith("."):
        raise AttnwhError(f"{path} is not a folder with a config.json. Give --model one that save_pretrained wrote.")
    return str(model)


@lru_cache(maxsize=1)
def _load(settings: ModelSettings, saved: tuple[int, ...]) -> Model:
    """Load a checkpoint. `saved` has the times of a folder's files, so that one which changed is loaded again."""
    name = settings.model
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **_origin(settings))
        snapshot = Path(str(cached_file(name, "config.json", revision=settings.revision))).parent
        tokenizer = Tokenizer(transformers.AutoTokenizer.from_pretrained(name, **_origin(settings)))
        task = task_of(config)
        model, missing = _weights(settings, config, task)
        if missing and task:  # the output head may be all that is missing
            model, missing = _weights(settings, config, task := None)
    if lost := sorted(key for key in missing if "pooler" not in key):
        raise AttnwhError(
            f"{len(lost)} of the weights of {name} did not load, such as {lost[0]}, and would be random. "
            "Save the model again with save_pretrained, so that its weights match its config.json."
        )
    return _ready(
        name, None if Path(name).exists() else snapshot.name, task, model, tokenizer, missing, settings.device
    )


def _ready(
    name: str, revision: str | None, task: str | None, model: Any, tokenizer: Tokenizer, missing: set[str], device: str
) -> Model:
    _check_vocabulary(name, tokenizer, model)
    digest = _digest(model, tokenizer, missing)
    adapter = family_of(model.config)(model.to(device).eval().requires_grad_(False))
    return Model(name, revision, digest, task, adapter, tokenizer)


def task_of(config: Any) -> str | None:
    architecture = "" if config.is_encoder_decoder else (config.architectures or [""])[0]
    task = next((task for ending, task in TASKS.items() if architecture.endswith(ending)), None)
    if architecture == "XLNetForQuestionAnswering":  # a beam-search head, unlike the one that AutoModel gives
        return None
    known = task and type(config) in getattr(transformers, CLASSES[task])._model_mapping
    return task if known or (task and CLASSES[task] in getattr(config, "auto_map", {})) else None


def _weights(settings: ModelSettings, config: Any, task: str | None) -> tuple[Any, set[str]]:
    loader = getattr(transformers, CLASSES[task] if task else family_of(config).loader)
    computing = {"dtype": getattr(torch, settings.dtype), "attn_implementation": "eager"}  # no other gives weights
    if settings.random_init:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            return loader.from_config(config, trust_remote_code=settings.trust_remote_code, **computing), set()
    model, report = loader.from_pretrained(
        settings.model,
        config=copy.deepcopy(config),
        use_safetensors=True,  # never a pickle
        ignore_mismatched_sizes=True,  # reported by the caller, in our words
        output_loading_info=True,
        **_origin(settings),
        **computing,
    )
    return model, set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}


def _check_vocabulary(name: str, tokenizer: Tokenizer, model: Any) -> None:
    """Refuse a tokenizer that is not the model's, such as the empty one that transformers makes up if it has none."""
    # A word's token must have an embedding. An added one, such as [PAD], need not: the text never gives it.
    size = 1 + max((id for _, id in tokenizer.vocabulary() if id not in tokenizer.special_ids), default=0)
    rows = model.get_input_embeddings().weight.shape[0]
    if size > rows or size <= len(tokenizer.special_ids) + 1:
        raise AttnwhError(
            f"The tokenizer of {name} has {size} tokens and the model {rows}. "
            "Save the model's own tokenizer into the folder with save_pretrained."
        )


def _digest(model: Any, tokenizer: Tokenizer, missing: set[str]) -> str:
    """A model's hash. It is of the weights' values, not their names, which change between versions of transformers."""

    def of_tensor(tensor: torch.Tensor) -> bytes:
        return hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()

    shape = (model.config.model_type, getattr(model.config.get_text_config(), "num_attention_heads", None))
    digest = hashlib.sha256(json.dumps([shape, tokenizer.vocabulary()]).encode())
    if type(model).__name__.endswith("ForSequenceClassification"):  # renaming its labels changes what is right
        digest.update(json.dumps(sorted(model.config.id2label.items())).encode())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digest.update(b"".join(pool.map(of_tensor, [p for key, p in model.named_parameters() if key not in missing])))
    return digest.hexdigest()
