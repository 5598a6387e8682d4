"""What all charts share: the rows, the colours and the layout in panels.

Text from a corpus reaches Vega only as data or as a title, never inside an expression or a field's name.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import altair as alt

from attnwh.schema.heads import head_name
from attnwh.support import Row, printable

Chart = Any  # any of Altair's charts, which have no useful common type

# Okabe and Ito's colours, which can be told apart with any colour blindness. Each comes with a shape of its own.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right", "triangle-left"]
# Vega looks values up in JavaScript objects, which all have these properties. A word like one gets a trailing space.
JAVASCRIPT_PROPERTY = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)
GREY = "#555555"
STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#ececec"},
    "legend": {"labelFontSize": 11, "titleFontSize": 11, "symbolOpacity": 1, "labelLimit": 240},
    "title": {"fontSize": 12, "anchor": "start", "frame": "group"},
}


class Rows:
    """A query's rows, converted for JSON. Rows with the same `panel` are drawn together."""

    def __init__(self, rows: list[Row], runs: Sequence[str]) -> None:
        self.columns = list(rows[0])
        self.values: list[Row] = [{column: for_json(value) for column, value in row.items()} for row in rows]
        self.runs = [for_json(run) for run in runs]
        self.panels = self.distinct("panel")
        for row in self.values:
            row["panel_number"] = self.panels.index(row.get("panel"))
            if row.get("head") is not None:
                row["name"] = head_name((row["layer"], row["head"]))

    def distinct(self, column: str) -> list[Any]:
        return list(dict.fromkeys(row.get(column) for row in self.values))

    def has(self, column: str) -> bool:
        return any(row.get(column) is not None for row in self.values)

    def series(self, column: str = "run", order: Sequence[str] = ()) -> dict[str, Any]:
        """Return the colour and shape encodings for a column. A run has the same ones in every figure."""
        present = self.distinct(column)
        order = self.runs if column == "run" else order or present
        places = [place for place, value in enumerate(order) if value in present]
        domain = [order[place] for place in places]
        colours, shapes = ([styles[place % len(styles)] for place in places] for styles in (COLOURS, SHAPES))
        title = None if column == "series" else column
        return {
            "color": alt.Color(f"{column}:N", title=title, scale=alt.Scale(domain=domain, range=colours)),
            "shape": alt.Shape(f"{column}:N", title=title, scale=alt.Scale(domain=domain, range=shapes)),
        }

    def tooltip(self) -> list[alt.Tooltip]:
        named = self.has("head")
        tips = [alt.Tooltip("name:N", title="head")] if named else []
        for column in self.columns:
            if self.has(column) and column != "panel" and not (named and column in ("layer", "head")):
                fraction = any(isinstance(row[column], float) for row in self.values)
                tips.append(alt.Tooltip(f"{column}:Q", format=".4~g") if fraction else alt.Tooltip(f"{column}:N"))
        return tips

    def in_panels(self, draw: Callable[[Chart], Chart], columns: int = 2, **shared: Any) -> Chart:
        """Return a chart with a panel for each value of `panel`. `draw` gets a chart of one panel's rows."""
        charts = []
        for number, title in enumerate(self.panels):
            chart = draw(alt.Chart().transform_filter(f"datum.panel_number === {number}"))
            if title is not None:
                chart.title = alt.Title(str(title), limit=360)
            charts.append(chart)
        resolve = alt.Resolve(scale=alt.ScaleResolveMap(**shared))
        joined = alt.ConcatChart(data=alt.NamedData("rows"), columns=columns, resolve=resolve)
        joined.concat = charts  # the constructor would copy them, to merge parameters that they do not have
        return joined

    def size(self) -> dict[str, int]:
        return {"width": 600, "height": 280} if len(self.panels) == 1 else {"width": 370, "height": 210}


def layered(*layers: Chart, **properties: Any) -> Chart:
    """Return one panel. A chart from `alt.layer` would copy all its layers at every step, which is slow."""
    return alt.LayerSpec(layer=list(layers), **properties)


def as_title(text: str) -> str:
    """Return a user's text as the title of an axis or a legend.

    Vega-Lite copies such a title into an expression without escaping its backslashes, so they become a look-alike.
    """
    return str(for_json(text)).replace("\\", "\N{SET MINUS}")


def for_json(value: object) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if not isinstance(value, str):
        return value
    return printable(value) + "\xa0" if JAVASCRIPT_PROPERTY.fullmatch(value) else printable(value)
