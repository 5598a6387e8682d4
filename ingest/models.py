"""Loading a checkpoint: by alias, hub name or folder, whole or not at all."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from transformers.utils.hub import cached_file

from attnwh.ingest.adapters import Adapter, adapt
from attnwh.ingest.options import ALIASES, ModelOptions
from attnwh.ingest.tokens import Tokenizer
from attnwh.schema.errors import AttnwhError, did_you_mean, first_line

# What a checkpoint was trained for, by the end of its architecture's name.
TASKS = {
    "ForSequenceClassification": "classification",
    "ForQuestionAnswering": "qa",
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
    None: "AutoModel",
}


@dataclass(frozen=True)
class Model:
    name: str  # a hub name, or a folder's absolute path
    revision: str | None
    hash: str
    task: str | None  # of the output head that was loaded with it
    adapter: Adapter
    tokenizer: Tokenizer


def load(options: ModelOptions) -> Model:
    """The model, ready to run. The last one loaded is kept, so a second run over it loads nothing."""
    name = resolve(options.model)
    saved = tuple((file.name, file.stat().st_mtime_ns) for file in sorted(Path(name).glob("*")))
    return _load(name, saved, choose_device(options.device))


def resolve(model: str | Path) -> str:
    """An alias wins over a folder of that name, which `./name` reaches."""
    if isinstance(model, str) and model in ALIASES:
        return ALIASES[model]
    path = Path(model).expanduser()
    if (path / "config.json").is_file():
        return str(path.resolve())
    if path.exists() or path.is_absolute() or str(model).startswith("."):
        raise AttnwhError(f"{path} is not a folder with a config.json. Give --model one that save_pretrained wrote.")
    return str(model)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AttnwhError(f"--device {name} cannot be used ({first_line(error)}). Try --device cpu.") from None
    return torch.device(name)


@lru_cache(maxsize=1)
def _load(name: str, saved: object, device: torch.device) -> Model:
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        revision = None if Path(name).exists() else Path(str(cached_file(name, "config.json"))).parent.name
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        architecture = (config.architectures or [""])[0]
        task = next((task for ending, task in TASKS.items() if architecture.endswith(ending)), None)
        model, missing = _weights(name, task)
        if missing and task:  # the output head may be all that is missing
            model, missing = _weights(name, task := None)
    if lost := sorted(key for key in missing if "pooler" not in key):
        raise AttnwhError(
            f"{len(lost)} of the weights of {name} did not load, such as {lost[0]}, and would be random. "
            "Save the model again with save_pretrained, so that its weights match its config.json."
        )
    wrapped = Tokenizer(tokenizer)
    _check_vocabulary(name, wrapped, model)
    digest = _digest(model, wrapped, missing)
    return Model(name, revision, digest, task, adapt(model.to(device).eval().requires_grad_(False)), wrapped)


def _weights(name: str, task: str | None) -> tuple[Any, set[str]]:
    model, report = getattr(transformers, CLASSES[task]).from_pretrained(
        name,
        dtype=torch.float32,
        attn_implementation="eager",  # the others return no weights
        use_safetensors=True,  # never a pickle
        trust_remote_code=False,
        ignore_mismatched_sizes=True,  # reported below, in our words
        output_loading_info=True,
    )
    return model, set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Silence transformers' own reports, and turn the many ways in which it fails into one message."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.log_levels["critical"])
    if Path(name).exists() or _is_cached(name):  # keep the bars of a download
        logging.disable_progress_bar()
    try:
        yield
    except AttnwhError:
        raise
    except Exception as error:
        raise AttnwhError(
            f"The model {name!r} cannot be loaded ({first_line(error)}). {_remedy(name, error)}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _is_cached(name: str) -> bool:
    try:
        return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
    except ValueError:
        return False


def _remedy(name: str, error: Exception) -> str:
    if "safetensors" in str(error):
        return "Weights are read from safetensors only, never from a pickle: save them again with save_pretrained."
    if Path(name).exists():
        return "The folder must hold what the model's and the tokenizer's save_pretrained write."
    return (
        f"Give --model an alias ({', '.join(ALIASES)}), a folder, or a name on huggingface.co that you can reach."
        + did_you_mean(name, ALIASES)
    )


def _check_vocabulary(name: str, tokenizer: Tokenizer, model: Any) -> None:
    """Given a folder without tokenizer files, transformers makes up a tokenizer that knows no word."""
    size, rows = len(tokenizer.original), model.get_input_embeddings().weight.shape[0]
    if size > rows or size <= len(tokenizer.special_ids) + 1:
        raise AttnwhError(
            f"The tokenizer of {name} has {size} tokens and the model {rows}. "
            "Save the model's own tokenizer into the folder with save_pretrained."
        )


def _digest(model: Any, tokenizer: Tokenizer, missing: set[str]) -> str:
    """Of values, not names, which change between versions of transformers."""

    def of_tensor(tensor: torch.Tensor) -> bytes:
        return hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()

    shape = (model.config.model_type, model.config.get_text_config().num_attention_heads)
    digest = hashlib.sha256(json.dumps([shape, tokenizer.vocabulary()]).encode())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digest.update(b"".join(pool.map(of_tensor, [p for key, p in model.named_parameters() if key not in missing])))
    return digest.hexdigest()
