"""A figure with its rows: drawn, saved or shown in a notebook."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import altair as alt
import pyarrow as pa
import vl_convert

from attnwh.analysis.figures import pages
from attnwh.analysis.figures.gallery import marks
from attnwh.analysis.figures.gallery.charts import STYLE, Chart, Rows
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.queries.metrics import Metric
from attnwh.schema import Folder
from attnwh.support import AttnwhError, Row, printable

FORMATS = (".svg", ".png", ".pdf", ".html")
FROM_SVG = {".png": "svg_to_png(svg, scale=2)", ".pdf": "svg_to_pdf(svg)"}
CONVERT = "import sys, vl_convert; svg = sys.stdin.buffer.read().decode(); sys.stdout.buffer.write(vl_convert.{})"


@dataclass(repr=False)
class Figure:
    """One figure with its rows. `data` is what `sql` returns, and what `chart` draws."""

    definition: Definition
    sql: str
    data: pa.Table
    notes: list[str]  # what was asked for and is not in it
    _runs: list[str]
    _folder: Folder
    path: Path | None = field(default=None, init=False)  # where it was last saved

    @cached_property
    def chart(self) -> Chart:
        """The Altair chart, to restyle or to combine with others."""
        chart = _chart(self.definition.draw, Rows(self.definition.reshaped(self.data.to_pylist()), self._runs))
        notes = [line for note in self.notes for line in textwrap.wrap(printable(note), 110)] or alt.Undefined
        chart.title = alt.Title(self.definition.title, subtitle=notes, fontSize=15, offset=12, frame="bounds")
        return chart

    def spec(self) -> dict[str, Any]:
        """The chart as Vega-Lite."""
        return dict(self.chart.to_dict(validate=False))

    def panel(self) -> Row:
        """What a page needs to draw it."""
        return described(self.definition) | {"notes": self.notes, "sql": self.sql, "spec": self.spec() | {"title": ""}}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as SVG, PNG, PDF or a page that works offline, by the file's ending."""
        content = self._rendered(format_of(path))
        with self._folder.output(path) as file:
            file.write_bytes(content)
        self.path = Path(path)
        return self.path

    def _rendered(self, format: str) -> bytes:
        if format == ".html":
            return pages.render("figure", self.definition.title, self.panel()).encode()
        svg = vl_convert.vegalite_to_svg(self.spec(), allowed_base_urls=[]).encode()
        if format == ".svg":
            return svg
        # In a process of its own, because it holds Python's lock for seconds, and Ctrl-C would have to wait.
        script = CONVERT.format(FROM_SVG[format])
        done = subprocess.run([sys.executable, "-P", "-c", script], input=svg, capture_output=True, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise AttnwhError(f"The figure could not be made a {format} file ({cause}). Save it as .svg.")
        return done.stdout

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"image/svg+xml": self._rendered(".svg").decode(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<Figure {self.definition.name}: {len(self.data):,} rows>"

    def __str__(self) -> str:
        name = self.definition.name
        where = f"Wrote {self.path}." if self.path else f"To save {name}, add -o {name}.svg (or .png, .pdf, .html)."
        return "\n".join(map(printable, [*self.notes, where]))


def described(definition: Definition) -> Row:
    return {name: getattr(definition, name) for name in ("name", "title", "source", "caption")}


def format_of(path: str | os.PathLike[str]) -> str:
    if (format := Path(path).suffix.lower()) not in FORMATS:
        raise AttnwhError(f"The ending of {path} names no format for a figure. Give -o one of {', '.join(FORMATS)}.")
    return format


def by_layer(metric: Metric, rows: list[Row]) -> dict[str, Any]:
    """A metric's rows for one run as a chart of dots, in Vega-Lite."""
    draw = marks.dots(metric.title, "~%" if metric.unit == "share" else "~f", metric.against)
    drawn = [
        {name: row[name] for name in ("run", "layer", "head", "value", "stderr")} | {"uniform": row["baseline"]}
        for row in rows
    ]
    return dict(_chart(draw, Rows(drawn, [rows[0]["run"]])).to_dict(validate=False))


def _chart(draw: marks.Draw, rows: Rows) -> Chart:
    with alt.utils.schemapi.debug_mode(False):  # or Altair validates every part as it is made
        chart = draw(rows)
        chart.config = STYLE
        chart.datasets = {"rows": rows.values}
        return chart
