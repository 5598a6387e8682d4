"""A figure with its rows: drawn, saved or shown in a notebook."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import altair as alt
import pyarrow as pa
import vl_convert
from more_itertools import flatten

from attnwh.analysis.figures import pages
from attnwh.analysis.figures.gallery import marks
from attnwh.analysis.figures.gallery.charts import STYLE, Chart, Rows
from attnwh.analysis.figures.gallery.definition import Definition, written_out
from attnwh.analysis.figures.gallery.remedies import advice
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.queries import left_out
from attnwh.queries.metrics import Metric
from attnwh.queries.session import Session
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


def panel(definition: Definition, scope: Scope) -> Row:
    """A figure for a page or, without data, what to do about that."""
    if figure := build(definition, scope):
        return figure.panel()
    notes, command = absence(definition, scope)
    return described(definition) | {"notes": notes, "command": command}


def format_of(path: str | os.PathLike[str]) -> str:
    if (format := Path(path).suffix.lower()) not in FORMATS:
        raise AttnwhError(f"The ending of {path} names no format for a figure. Give -o one of {', '.join(FORMATS)}.")
    return format


def build(definition: Definition, scope: Scope) -> Figure | None:
    """Run a figure's query. Gives None if no run has the data."""
    if (query := definition.query(scope)) is None:
        return None
    data = scope.session.table(*query)
    if "value" in data.column_names:
        data = data.filter(data["value"].is_valid())
    if not len(data):
        return None
    drawn = set(data["run"].to_pylist())
    notes = []
    if absent := [run for run in scope.names if run not in drawn]:
        notes.append(f"No data for {', '.join(absent)}.")
    notes += _chosen_rows(scope, drawn)
    notes += _absent_forms(definition, scope)
    notes += _refusals(definition, scope.session, scope.runs)
    return Figure(definition, written_out(*query), data, notes, scope.names, scope.session.folder)


def absence(definition: Definition, scope: Scope) -> tuple[list[str], str | None]:
    """Of a figure without data: why the runs lack it, and a command that fills it in."""
    refused = {run["run"]: _refusals(definition, scope.session, [run]) for run in scope.runs}
    able = [run for run, reasons in refused.items() if not reasons]
    reasons = [*flatten(refused.values()), *_chosen_rows(scope, able), *_absent_forms(definition, scope)]
    if "$src_span" in definition.sql and not definition.query(scope):
        names = scope.session.table(
            "SELECT DISTINCT name FROM spans WHERE run IN ? ORDER BY 1 LIMIT 20", [scope.names]
        )[0]
        known = f" The spans are {', '.join(names.to_pylist())}." * bool(len(names))
        reasons.append(f"It needs two spans, with the first's rows, and their totals or all the weights.{known}")
    lacks, command = advice(definition.remedy, scope, able)
    return reasons + lacks, command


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


def _chosen_rows(scope: Scope, among: Collection[str]) -> list[str]:
    few = [run["run"] for run in scope.runs if run["chooses_rows"] and run["run"] in among]
    return [f"Over the rows chosen by --from-span or --from-last only: {', '.join(few)}."] if few else []


def _absent_forms(definition: Definition, scope: Scope) -> list[str]:
    notes = []
    for form in dict.fromkeys(scope.settings.form if "$forms" in definition.sql else ()):
        found = scope.session.rows("SELECT DISTINCT run FROM words WHERE run IN ? AND form = ?", [scope.names, form])
        if lacking := [run for run in scope.names if {"run": run} not in found]:
            notes.append(f"No data for the word {form!r} in {', '.join(lacking)}: a form must match exactly.")
    return notes


def _refusals(definition: Definition, session: Session, runs: list[Row]) -> list[str]:
    lacking = [run["weights_problem"] for run in runs if definition.needs_weights and run["weights_problem"]]
    for run in (run for run in runs if definition.needs_square and run["stack"] == "cross"):
        lacking += session.table("SELECT square_problem(?, 'cross')", [run["run"]])[0].to_pylist()
    for run in (run for run in runs if definition.needs_shares and run["kind"] == "effective"):
        lacking += session.table("SELECT shares_problem(?, 'effective')", [run["run"]])[0].to_pylist()
    return lacking + left_out.notes(session, definition.sql, about=[run["run"] for run in runs])
