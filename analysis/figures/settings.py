"""The options of plot, report and show. This module is light: `attnwh --help` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attnwh.support.settings import Options, about, option


@dataclass(frozen=True, kw_only=True)
class ScopeOptions(Options):
    run: Sequence[str] = option((), "A run to draw. May be repeated. Without it, all runs.", type=list[str] | None)
    form: Sequence[str] = option(
        (), "A word for the figures about chosen words, as written. May be repeated.", type=list[str] | None
    )
    seq: int | None = option(None, "The sequence for layer-points. Without it, the first that has them.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("run", "form"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ())))


@dataclass(frozen=True, kw_only=True)
class PlotOptions(ScopeOptions):
    name: str | None = field(default=None, kw_only=False, metadata=about("The figure. Without it, list them."))
    output: Path | None = option(None, "The file to write: .svg, .png, .pdf or .html.", flags=["-o"])


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ScopeOptions):
    output: Path = option(Path("report.html"), "The file to write.", flags=["-o"])


@dataclass(frozen=True, kw_only=True)
class ShowOptions(Options):
    run: str = field(kw_only=False, metadata=about("The run."))
    seq: int = field(kw_only=False, metadata=about("The sequence's number.", least=0))
    head: str | None = option(None, "One head, such as 8-10. Without it, each layer's mean.")
    output: Path | None = option(None, "Write a page with a heat map, arcs and a head picker.", flags=["-o"])
