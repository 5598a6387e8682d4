"""An attention warehouse: run a transformer over a corpus once, then ask in SQL."""

from importlib.metadata import version

from attnwh.matrix import Matrix
from attnwh.result import Result
from attnwh.support import AttnwhError
from attnwh.warehouse import Warehouse, open

__all__ = ["AttnwhError", "Matrix", "Result", "Warehouse", "open"]
__version__ = version("attnwh")
