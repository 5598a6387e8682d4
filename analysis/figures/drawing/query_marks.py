"""The charts of a user's own query, whose axes can be any of its columns."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import altair as alt

from attnwh.analysis.figures.drawing.charts import COLOURS, Chart, Rows, for_json, layered
from attnwh.analysis.figures.drawing.marks import Draw, cells, has_error_bars, with_error_bars
from attnwh.support import Row

Mark = Literal["line", "point", "bar"]
Kind = Literal["integer", "float", "text"]  # of a column
TICKS = ",.6~g"  # without a precision, Vega would choose one from the ticks' spacing, and write 100 as 1e+2
MOST_SHADES = 12  # with more whole numbers than this, the legend is a gradient
MOST_WHOLE_TICKS = 15
MOST_GROUPS = 24  # of panels or colours
MOST_POINTS = 30  # a line with more has no points, and a band in place of error bars
MOST_NUMBERED_COLUMNS = 24  # a wider heat map has no numbers in its cells


@dataclass(frozen=True)
class Axis:
    """A column as an axis or as the colours."""

    title: str
    kind: Kind
    is_log: bool = False
    order: tuple[Any, ...] = ()  # a column of text's values, as the query gave them

    def as_numbers(self, values: list[Any], *, zero: bool = False) -> dict[str, Any]:
        """Return the arguments of an encoding on a continuous scale that has room for these values."""
        axis: dict[str, Any] = {"format": TICKS}
        if self.kind == "integer":
            axis["format"] = "d" if max(map(abs, values)) < 10_000 else ",d"  # a year has no comma
            low, high = math.floor(min(*values, 0) if zero else min(values)), math.ceil(max(values))
            if high - low <= MOST_WHOLE_TICKS:  # Vega would put ticks at halves too, and round their labels
                axis["values"] = list(range(low, high + 1))
        scale = alt.Scale(zero=True) if zero else alt.Scale(zero=False, nice=False, padding=12)
        if self.is_log:
            positive = [value for value in values if value > 0] or [1]
            ticks = _log_ticks(min(positive), max(positive))
            axis = {"values": ticks, "format": TICKS}
            scale = alt.Scale(type="log", domain=[min(ticks[0], *positive), max(ticks[-1], *positive)], clamp=True)
            if self.kind == "integer" and 0 in values:  # this scale is even below its constant, and logarithmic above
                scale = alt.Scale(type="symlog", constant=min(positive), domain=[0, max(positive)], clamp=True)
                axis["values"] = [0, *(tick for tick in ticks if min(positive) <= tick <= max(positive))]
        return {"type": "quantitative", "title": self.title, "scale": scale, "axis": alt.Axis(**axis)}

    def as_labels(self, values: list[Any], *, across: bool) -> dict[str, Any]:
        """Return the arguments of an encoding with a band for each value. Texts keep the query's order."""
        order = list(map(for_json, self.order)) if self.kind == "text" else sorted(values)
        is_long = across and max(len(str(value)) for value in values) > 5
        axis = alt.Axis(labelAngle=-40 if is_long else 0, labelLimit=240, labelOverlap=self.kind != "text")
        return {"type": "ordinal", "title": self.title, "scale": alt.Scale(domain=order), "axis": axis}


def _log_ticks(low: float, high: float) -> list[float]:
    """Return round numbers from just below `low` to just above `high`."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [float(f"{digit}e{power}") for power in powers for digit in ((1, 2, 5) if len(powers) <= 4 else (1,))]
    first = max((tick for tick in ticks if tick <= low), default=ticks[0])
    last = min((tick for tick in ticks if tick >= high), default=ticks[-1])
    return [tick for tick in ticks if first <= tick <= last]


def chart(mark: Mark, key: Axis, value: Axis, colour: Axis | None, *, is_sideways: bool) -> Draw:
    """Lines, points or bars. Reads x, value, series, line, and stderr or ci_low and ci_high.

    `x` goes across and `value` up or, if it `is_sideways`, the other way round.
    """
    along, up = ("y", "x") if is_sideways else ("x", "y")

    def draw(rows: Rows) -> Chart:
        keys, has_bands = rows.distinct("x"), key.kind == "text" or mark == "bar"
        is_dense = mark == "line" and len(keys) > MOST_POINTS
        key_scale = key.as_labels(keys, across=not is_sideways) if has_bands else key.as_numbers(keys)
        ends = [end for row in rows.values for end in _ends(row) if end is not None]
        value_scale = value.as_numbers([*rows.distinct("value"), *ends], zero=mark == "bar")
        style, tooltip = _colours(rows, colour), rows.tooltip()
        place: dict[str, Any] = {along: {"field": "x", **key_scale}, "color": style["color"]}
        if has_bands and colour and mark != "line" and _share_a_band(rows):
            place[f"{along}Offset"] = {"field": "series", "type": "nominal", "sort": None}
        size: dict[str, Any] = rows.size()
        if is_sideways:
            size["height"] = 20 * len(keys) * (len(rows.distinct("series")) if "yOffset" in place else 1)
        elif key.kind == "text":
            size["width"] = max(size["width"] if len(keys) > 4 else 300, 14 * len(keys))

        def panel(base: Chart) -> Chart:
            placed = base.encode(**place)
            marked = placed.encode(**{up: {"field": "value", **value_scale}})
            layers = []
            if mark == "line":
                layers.append(marked.mark_line(strokeWidth=1.8).encode(detail="line:N"))
            if mark == "bar":
                layers.append(
                    marked.mark_bar().encode(tooltip=tooltip, **{up: {"field": "value", "stack": None, **value_scale}})
                )
            else:
                opacity = 0.7 if mark == "point" and len(rows.values) >= 100 else 1
                if is_dense:  # the points are then there only for their tooltips
                    opacity = 0
                layers.append(marked.mark_point(filled=True, size=40, opacity=opacity).encode(tooltip=tooltip, **style))
            if has_error_bars(rows):
                low_to_high = {up: {"field": "low", **value_scale}, f"{up}2": "high:Q"}
                errors = with_error_bars(placed, rows).encode(**low_to_high)
                if is_dense:
                    layers.insert(0, errors.mark_area(opacity=0.2).encode(detail="line:N"))
                elif mark == "bar":
                    layers.append(errors.mark_rule().encode(color=alt.value("black")))
                else:
                    layers.append(errors.mark_rule())
            return layered(*layers, **size)

        return rows.in_panels(panel, x="shared", y="shared")

    return draw


def _ends(row: Row) -> list[float | None]:
    """The ends of a row's error bar."""
    if row.get("stderr") is not None:
        return [row["value"] - row["stderr"], row["value"] + row["stderr"]]
    return [row.get("ci_low"), row.get("ci_high")]


def _share_a_band(rows: Rows) -> bool:
    """Whether any place along the axis has marks of several colours, which then stand side by side."""
    places = {(row["panel"], row["x"]) for row in rows.values}
    coloured = {(row["panel"], row["x"], row["series"]) for row in rows.values}
    return len(places) < len(coloured) and len(rows.distinct("series")) <= MOST_GROUPS


def _colours(rows: Rows, colour: Axis | None) -> dict[str, Any]:
    """Texts get distinct colours and shapes, and numbers get shades in their order."""
    if colour is None:
        return {"color": alt.value(COLOURS[0])}
    if colour.kind == "text":
        return {name: channel.title(colour.title) for name, channel in rows.series("series").items()}
    has_few = colour.kind == "integer" and len(rows.distinct("series")) <= MOST_SHADES
    scale = alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0, 0.9]))
    return {"color": alt.Color(f"series:{'O' if has_few else 'Q'}", title=colour.title, scale=scale)}


def heat_map(x: Axis, y: Axis, colour: Axis, format: str) -> Draw:
    """A cell for each row. Reads x, y and value."""

    def draw(rows: Rows) -> Chart:
        values = rows.distinct("value")
        largest = max(map(abs, values)) or 1
        # Values that are all far from 0 would otherwise have one shade.
        least = min(values) if largest / 2 < min(values) < largest else 0
        scale = alt.Scale(scheme="blues", domain=[least, largest])
        if min(values) < 0:
            scale = alt.Scale(scheme="redblue", domain=[-largest, largest])
        shade = alt.Color("value:Q", title=colour.title, scale=scale, legend=alt.Legend(format=format))
        across = alt.X("x", **x.as_labels(rows.distinct("x"), across=True))
        down = alt.Y("y", **y.as_labels(rows.distinct("y"), across=False))
        if len(rows.distinct("x")) <= MOST_NUMBERED_COLUMNS:
            return cells(rows, across, down, shade, format, largest, least=least)

        def panel(base: Chart) -> Chart:
            drawn = base.mark_rect().encode(across, down, shade, tooltip=rows.tooltip())
            return layered(drawn, width=600, height=alt.Step(14))

        return rows.in_panels(panel)

    return draw
