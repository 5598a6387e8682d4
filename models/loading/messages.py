"""What transformers says while it loads, and how it fails, in our words."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError

from attnwh.models.settings import ALIASES
from attnwh.support import AttnwhError, did_you_mean, first_line
from attnwh.support.memory import ran_out

WEIGHTS = ("model.safetensors", "pytorch_model.bin")


@contextmanager
def quiet(*, keep_bars: bool = False) -> Iterator[None]:
    """Silence transformers' own reports."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.log_levels["critical"])
    if not keep_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn the many ways in which loading fails into one message. Only a download shows its progress."""
    # Given a model that has only a .bin file, transformers would ask the hub to convert it and open a pull request.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        with quiet(keep_bars=not (Path(name).exists() or _is_cached(name))):
            yield
    except AttnwhError:
        raise
    except Exception as error:
        # torch's own words on a pickle would advise loading it unchecked.
        cause = "its weights are not plain tensors" if isinstance(error, pickle.UnpicklingError) else first_line(error)
        raise AttnwhError(f"The model {name!r} cannot be loaded ({cause}). {_remedy(name, error)}") from None


def _is_cached(name: str) -> bool:
    try:
        return any(isinstance(try_to_load_from_cache(name, file), str) for file in WEIGHTS)
    except ValueError:
        return False


def _remedy(name: str, error: Exception) -> str:
    if ran_out(error):
        return "There is not enough memory for it. Try --dtype auto, --device-map or a smaller model."
    if "trust_remote_code" in str(error):
        return "It comes with its own code. If you trust that code, pass --trust-remote-code."
    if isinstance(error.__cause__ or error, GatedRepoError):
        return (
            f"It is gated. Ask for access at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN, as the account that was given it."
        )
    if isinstance(error, pickle.UnpicklingError):
        return "A .bin file may hold tensors only, since anything else could run code. Save it with save_pretrained."
    if isinstance(error, ImportError):
        return "Install the package that it needs."
    if "device_map" in str(error) or "offload" in str(error):
        return "Check --device-map, and that the model fits the devices' memory."
    if Path(name).exists():
        return "The folder must hold what the model's and the tokenizer's save_pretrained write."
    ways = f"an alias ({', '.join(ALIASES)}), a folder, or a name (and --revision) on huggingface.co"
    return f"Give --model {ways}.{did_you_mean(name, ALIASES)}"
