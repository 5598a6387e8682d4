"""The settings of `attnwh report`, `show` and `ui`."""

from pathlib import Path

from pydantic import NonNegativeInt

from attnwh.analysis.figures.settings import ScopeSettings
from attnwh.models.settings import Heads
from attnwh.support import files
from attnwh.support.settings import File, OnRun, OptionalFile, Settings, argument, option

PAGES = (".html", ".htm")


class ReportSettings(ScopeSettings):
    output: File = option(Path("report.html"), "The page to write.", short="-o")

    def _check(self) -> None:
        files.ending(self.output, PAGES, "The report is a page: end -o in .html. `attnwh plot` writes single pictures.")


class UiSettings(Settings):
    port: int | None = option(None, "The port, on 127.0.0.1. Without it, any that is free.", ge=0, le=65535)
    no_browser: bool = option(False, "Only print the address.")


class ShowSettings(OnRun):
    seq: NonNegativeInt = argument("The sequence's number.", kw_only=False)
    head: Heads = option(None, "One head, such as 8-10 or L7H9. Without it, each layer's mean.")
    output: OptionalFile = option(None, "Write a page with a heat map, arcs and a head picker.", short="-o")

    def _check(self) -> None:
        files.ending(self.output or "", PAGES, "`show` writes a page: end -o in .html.")
