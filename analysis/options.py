"""The options of the analyses. This module is light: `attnwh --help` reads it."""

from dataclasses import dataclass

from attnwh.ingest.options import RunOptions


@dataclass(frozen=True, kw_only=True)
class VariabilityOptions(RunOptions):
    pass
