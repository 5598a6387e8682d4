"""Which code runs a model: transformers' own classes, code that comes with the checkpoint, or kernels from the hub."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import get_relative_import_files
from transformers.integrations import hub_kernels

from attnwh.schema.tables import STOCK_CODE
from attnwh.support import AttnwhError


def _comes_with_checkpoint(cls: type) -> bool:
    """transformers imports a checkpoint's own code into the package `transformers_modules`."""
    return cls.__module__.startswith("transformers_modules.")


def describe_code(model: Any, tokenizer: Any) -> str:
    """The value of `runs.code`.

    It is `transformers` if only that library's classes are used. Otherwise it names the custom classes, followed by a
    hash of their source files if they come with the checkpoint.
    """
    custom = [cls for cls in (type(model), type(model.config), type(tokenizer)) if _comes_with_checkpoint(cls)]
    if not custom:
        return type(model).__qualname__ if model.is_custom_code() else STOCK_CODE
    files = {inspect.getfile(cls) for cls in custom}
    files |= {imported for file in files for imported in get_relative_import_files(file)}
    digest = hashlib.sha256(b"".join(sorted(Path(file).read_bytes() for file in files))).hexdigest()
    return f"{', '.join(cls.__name__ for cls in custom)} (sha256 {digest[:16]})"


def has_unused_code(model: Any, tokenizer: Any) -> bool:
    """Whether a checkpoint comes with its own model or tokenizer class, but one of transformers' is used instead."""
    for_model = getattr(model.config, "auto_map", None) and not model.is_custom_code()
    for_tokenizer = tokenizer.init_kwargs.get("auto_map") and not _comes_with_checkpoint(type(tokenizer))
    return bool(for_model or for_tokenizer)


@contextmanager
def no_code_from_hub(name: str, *, unless: bool) -> Iterator[None]:
    """Raise an error if transformers tries to fetch a kernel from the hub.

    It does so for some quantisation methods even when it is given `use_kernels=False`.
    """

    def refuse(kernel: str, **_: Any) -> None:
        raise AttnwhError(
            f"{name} needs the code of {kernel} from the hub. If you trust that code, pass --trust-remote-code."
        )

    module = vars(hub_kernels)
    fetch = module.get("get_kernel_hub")  # every kernel is fetched through this function
    module["get_kernel_hub"] = fetch if unless else refuse
    try:
        yield
    finally:
        module["get_kernel_hub"] = fetch
