"""What transformers says while it loads, and how it fails, in our words."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import transformers
from huggingface_hub import try_to_load_from_cache

from attnwh.ingest.model.settings import ALIASES
from attnwh.support import AttnwhError, did_you_mean, first_line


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
    try:
        with quiet(keep_bars=not (Path(name).exists() or _is_cached(name))):
            yield
    except AttnwhError:
        raise
    except Exception as error:
        raise AttnwhError(
            f"The model {name!r} cannot be loaded ({first_line(error)}). {_remedy(name, error)}"
        ) from None


def _is_cached(name: str) -> bool:
    try:
        return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
    except ValueError:
        return False


def _remedy(name: str, error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "It comes with its own code. If you trust that code, pass --trust-remote-code."
    if "safetensors" in str(error):
        return "Weights are read from safetensors only, never from a pickle: save them again with save_pretrained."
    if Path(name).exists():
        return "The folder must hold what the model's and the tokenizer's save_pretrained write."
    ways = f"an alias ({', '.join(ALIASES)}), a folder, or a name (and --revision) on huggingface.co"
    return f"Give --model {ways}.{did_you_mean(name, ALIASES)}"
