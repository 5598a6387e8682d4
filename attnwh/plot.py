"""What `Warehouse.plot` returns: a figure that can be saved to a file or shown in a notebook."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import vl_convert

from attnwh.analysis.figures import choosing
from attnwh.analysis.figures.figure import Figure
from attnwh.analysis.figures.settings import PlotSettings
from attnwh.explorer import pages
from attnwh.queries.session import Session
from attnwh.schema import Folder
from attnwh.support import AttnwhError, printable

FORMATS = (".svg", ".png", ".pdf", ".html")
FROM_SVG = {".png": "svg_to_png(svg, scale=2)", ".pdf": "svg_to_pdf(svg)"}
CONVERT = "import sys, vl_convert; svg = sys.stdin.buffer.read().decode(); sys.stdout.buffer.write(vl_convert.{})"


@dataclass(repr=False)
class Plot(Figure):
    """A figure with its rows. `data` is what `sql` returns, and what `chart` draws."""

    _folder: Folder
    path: Path | None = field(default=None, init=False)  # where it was last saved

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the figure as SVG, PNG, PDF or an HTML page that works offline. The file's ending decides which."""
        content = self._rendered(format_of(path))
        with self._folder.output(path) as file:
            file.write_bytes(content)
        self.path = Path(path)
        return self.path

    def _rendered(self, format: str) -> bytes:
        if format == ".html":
            return pages.render("figure", self.heading, self.panel()).encode()
        svg = vl_convert.vegalite_to_svg(self.spec(), allowed_base_urls=[]).encode()
        if format == ".svg":
            return svg
        # Convert in another process. The conversion holds the GIL for seconds, which would delay Ctrl-C.
        script = CONVERT.format(FROM_SVG[format])
        done = subprocess.run([sys.executable, "-P", "-c", script], input=svg, capture_output=True, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise AttnwhError(f"The figure could not be converted to {format} ({cause}). Save it as .svg.")
        return done.stdout

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"image/svg+xml": self._rendered(".svg").decode(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<Figure {self.definition.name}: {len(self.data):,} rows>"

    def __str__(self) -> str:
        name = self.definition.name
        where = f"Wrote {self.path}." if self.path else f"To save {name}, add -o {name}.svg (or .png, .pdf, .html)."
        return "\n".join(map(printable, filter(None, [self.error_bars, *self.notes, where])))


def plot(session: Session, settings: PlotSettings) -> Plot | str:
    """Draw the figure that the settings ask for, and save it if they name a file. With no figure, list them all."""
    choosing.check(settings)
    if not (settings.name or settings.sql):
        return choosing.listing()
    if settings.output is not None:
        format_of(settings.output)
    figure = choosing.figure(session, settings)
    drawn = Plot(
        definition=figure.definition,
        sql=figure.sql,
        data=figure.data,
        notes=figure.notes,
        runs=figure.runs,
        error_bars=figure.error_bars,
        title=settings.title,
        _folder=session.folder,
    )
    if settings.output is not None:
        drawn.save(settings.output)
    return drawn


def format_of(path: str | os.PathLike[str]) -> str:
    format = Path(path).suffix.lower()
    if format not in FORMATS:
        raise AttnwhError(f"The ending of {path} names no format for a figure. Give -o one of {', '.join(FORMATS)}.")
    return format
