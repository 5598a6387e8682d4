"""Whose code runs a model: that of transformers, or code that comes with the checkpoint or from the hub."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import get_relative_import_files
from transformers.integrations import hub_kernels

from attnwh.schema.folder import STOCK_CODE
from attnwh.support import AttnwhError

OF_CHECKPOINTS = "transformers_modules."  # the package into which transformers imports a checkpoint's code


def code_of(model: Any, tokenizer: Any) -> str:
    """The value of `runs.code`: `transformers`, or the classes that are not its own, with a digest of their files."""
    classes = [type(model), type(model.config), type(tokenizer)]
    shipped = [each for each in classes if each.__module__.startswith(OF_CHECKPOINTS)]
    if not shipped:
        return type(model).__qualname__ if model.is_custom_code() else STOCK_CODE
    files = {inspect.getfile(each) for each in shipped}
    files |= {imported for file in files for imported in get_relative_import_files(file)}
    digest = hashlib.sha256(b"".join(sorted(Path(file).read_bytes() for file in files))).hexdigest()
    return f"{', '.join(each.__name__ for each in shipped)} (sha256 {digest[:16]})"


def has_unused_code(model: Any, tokenizer: Any) -> bool:
    """Whether a checkpoint names code of its own, and a class of transformers runs in its place."""
    of_model = getattr(model.config, "auto_map", None) and not model.is_custom_code()
    of_tokenizer = tokenizer.init_kwargs.get("auto_map") and not type(tokenizer).__module__.startswith(OF_CHECKPOINTS)
    return bool(of_model or of_tokenizer)


@contextmanager
def no_code_from_hub(name: str, *, unless: bool) -> Iterator[None]:
    """Keep transformers from fetching kernels, as it does for some quantisation methods whatever it is told."""

    def refuse(kernel: str, **_: Any) -> None:
        raise AttnwhError(
            f"{name} needs the code of {kernel} from the hub. If you trust that code, pass --trust-remote-code."
        )

    module = vars(hub_kernels)
    fetch = module.get("get_kernel_hub")  # which every kernel comes through
    module["get_kernel_hub"] = fetch if unless else refuse
    try:
        yield
    finally:
        module["get_kernel_hub"] = fetch
