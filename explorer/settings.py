"""The settings of `attnwh report`, `show` and `ui`."""

from pathlib import Path

from pydantic import NonNegativeInt

from attnwh.analysis.figures.settings import ScopeSettings
from attnwh.models.settings import Heads
from attnwh.support import files
from attnwh.support.settings import File, OnRun, OptionalFile, Settings, argument, option

PAGES = (".html", ".htm")


class ReportSettings(ScopeSettings):
    output: File = option(Path("report.html"), "The HTML file to write.", short="-o")

    def _check(self) -> None:
        files.ending(
            self.output,
            PAGES,
            "The report is a web page, so -o must end in .html. For a single picture, use `attnwh plot`.",
        )


class UiSettings(Settings):
    port: int | None = option(
        None, "The port to serve on, at 127.0.0.1. By default, any free port is used.", ge=0, le=65535
    )
    no_browser: bool = option(False, "Print the address without opening a browser.")


class ShowSettings(OnRun):
    seq: NonNegativeInt = argument("The number of the sequence, from 0.", kw_only=False)
    head: Heads = option(None, "The head to show, such as 8-10 or L7H9. By default, each layer's mean over its heads.")
    output: OptionalFile = option(None, "Write an HTML file with a heat map, arcs and a head picker.", short="-o")

    def _check(self) -> None:
        files.ending(self.output or "", PAGES, "`show` writes a web page, so -o must end in .html.")
