"""An attention warehouse: run a transformer over a corpus once, then ask in SQL."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AttnwhError", "Matrix", "Result", "Scorer", "Warehouse", "open"]

if TYPE_CHECKING:
    from attnwh.matrix import Matrix
    from attnwh.result import Result
    from attnwh.scorer import Scorer
    from attnwh.support import AttnwhError
    from attnwh.warehouse import Warehouse, open

    __version__: str
else:  # Imported when first used, so that the command can set up Ctrl-C before any library is loaded.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("attnwh")
        if name not in __all__:
            raise AttributeError(f"module 'attnwh' has no attribute {name!r}")
        return getattr(import_module("attnwh.scorer" if name == "Scorer" else "attnwh.warehouse"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
