"""The settings of plot, report and show."""

from pathlib import Path

from pydantic import NonNegativeInt

from attnwh.support import files
from attnwh.support.settings import File, Need, OnRun, OptionalFile, Settings, Several, argument, option

PAGES = (".html", ".htm")
FIGURE = Need("the name of a figure, such as `attnwh plot entropy`", lambda settings: settings.name is not None)
OF_WORDS = Need("a figure about chosen words, such as `attnwh plot words`")
OF_SEQUENCE = Need("a figure of one sequence: `attnwh plot layer-points`")


class ScopeSettings(Settings):
    run: Several[str] = option((), "A run to draw. May be repeated. Without it, all runs.")
    form: Several[str] = option((), "A word for the figures about chosen words, as written. May be repeated.")
    seq: int | None = option(None, "The sequence for layer-points. Without it, the first that has them.", ge=0)


class PlotSettings(ScopeSettings, run=FIGURE, form=OF_WORDS, seq=OF_SEQUENCE):
    name: str | None = argument("The figure. Without it, list them.", default=None, kw_only=False)
    output: OptionalFile = option(None, "The file to write: .svg, .png, .pdf or .html.", short="-o", needs=FIGURE)


class ReportSettings(ScopeSettings):
    output: File = option(Path("report.html"), "The page to write.", short="-o")

    def _check(self) -> None:
        files.ending(self.output, PAGES, "The report is a page: end -o in .html. `attnwh plot` writes single pictures.")


class ShowSettings(OnRun):
    seq: NonNegativeInt = argument("The sequence's number.", kw_only=False)
    head: str | None = option(None, "One head, such as 8-10. Without it, each layer's mean.")
    output: OptionalFile = option(None, "Write a page with a heat map, arcs and a head picker.", short="-o")

    def _check(self) -> None:
        files.ending(self.output or "", PAGES, "`show` writes a page: end -o in .html.")
