"""The kinds of chart. Each docstring names the columns that the chart reads. Every column goes in the tooltip."""

from collections.abc import Callable
from operator import itemgetter

import altair as alt
import numpy as np
from more_itertools import map_reduce

from attnwh.analysis.figures.drawing.charts import COLOURS, GREY, Chart, Rows, layered
from attnwh.ingest.corpus.records import ANSWER, FACT, PREDICTED_ANSWER, QUESTION

Draw = Callable[[Rows], Chart]
LAYER = alt.X("layer:O", title="Layer", axis=alt.Axis(labelAngle=0, labelOverlap="parity", labelSeparation=3))
GRID = alt.X("head:O", title="Head", axis=alt.Axis(labelAngle=0)), alt.Y("layer:O", title="Layer")
DASHES = [[1, 0], [5, 4], [1, 3]]
STRONGEST, OUTLIERS = 10, 4  # how many heads a panel labels, in a grid of effects and in a chart of dots
ROLES = ["other", ANSWER, QUESTION, PREDICTED_ANSWER, FACT]


def dots(y: str, format: str = "~f", baseline: str = "uniform attention") -> Draw:
    """A dot per head and a line for the layer's mean. Reads layer, head, value and uniform."""

    def draw(rows: Rows) -> Chart:
        style, tooltip = rows.series(), rows.tooltip()
        means = {"layer mean": "value"} | ({baseline: "uniform"} if rows.has("uniform") else {})
        runs, last = sorted(rows.distinct("run"), key=rows.runs.index), max(rows.distinct("head"))
        for row in rows.values:  # a layer's heads stand side by side, so that few hide each other
            row["middle"] = runs.index(row["run"]) + 0.5
            row["beside"] = row["middle"] + 0.8 * ((max(row["head"], 1) - 0.5) / max(last, 1) - 0.5)
        _mark_outliers(rows, "value", by="layer")
        middle, beside = (alt.XOffset(f"{x}:Q", scale=alt.Scale(domain=[0, len(runs)])) for x in ("middle", "beside"))
        size = 30 if len(rows.distinct("layer")) * len(runs) <= 40 else 18

        def panel(base: Chart) -> Chart:
            placed = base.encode(LAYER, beside, alt.Y("value:Q", title=y, axis=alt.Axis(format=format)))
            heads = placed.mark_point(filled=True, size=size, opacity=0.7).encode(tooltip=tooltip, **style)
            drawn = _lines(base, means, "mean", color=style["color"], x=LAYER, xOffset=middle)
            return layered(*drawn, heads, _outlier_labels(placed, 6).encode(color=style["color"]), **rows.size())

        return rows.in_panels(panel, y="shared", xOffset="independent")  # panels may differ in their layers

    return draw


def _mark_outliers(rows: Rows, *axes: str, by: str = "panel") -> None:
    """Set `outlier` on the few heads to label in each panel: far from the mean of their run or group, and apart."""
    for panel_rows in map_reduce(rows.values, itemgetter("panel_number")).values():
        places = np.array([[row[axis] for axis in axes] for row in panel_rows], float)
        places /= np.maximum(np.ptp(places, axis=0), 1e-12)
        far = np.zeros(len(panel_rows))
        for key in ("run", by):
            groups = np.array([f"{row['run']} {row.get(key)}" for row in panel_rows])
            centres = {group: places[groups == group].mean(axis=0) for group in set(groups)}
            far = np.maximum(far, np.linalg.norm(places - np.array([centres[group] for group in groups]), axis=1))
        if by == "layer":
            last = max(rows.distinct("layer"))
            places = np.column_stack([places, [0.5 * row["layer"] / last for row in panel_rows]])
        named: list[int] = []
        panel_rows[0]["outlier"] = ""  # Vega warns if the layer of labels has no rows
        for at in np.argsort(-far, kind="stable")[: 3 * OUTLIERS]:
            apart = all(np.abs(places[at] - places[other]).max() > 0.06 for other in named)
            if len(named) < OUTLIERS and apart and far[at] > 2 * np.sqrt(np.mean(far**2)):
                named.append(at)
                panel_rows[at]["outlier"] = panel_rows[at]["name"]


def _outlier_labels(placed: Chart, beside: int) -> Chart:
    outliers = placed.transform_filter("isValid(datum.outlier)")
    return outliers.mark_text(align="left", dx=beside, fontSize=10, fontWeight="bold").encode(alt.Text("outlier:N"))


def lines(x: str, y: str, format: str = "~f", *, series: str = "run", also: dict[str, str] | None = None) -> Draw:
    """Lines with error bars. Reads layer or x, value, stderr or ci_low and ci_high, and the baselines in `also`."""

    def draw(rows: Rows) -> Chart:
        style, tooltip = rows.series(series), rows.tooltip()
        step = 1 if all(isinstance(row.get("x"), int) for row in rows.values) else alt.Undefined
        across = LAYER if "layer" in rows.columns else alt.X("x:Q", title=x, axis=alt.Axis(tickMinStep=step))

        def panel(base: Chart) -> Chart:
            value = alt.Y("value:Q", title=y, axis=alt.Axis(format=format))
            points = base.mark_point(filled=True, size=40, opacity=1).encode(across, value, tooltip=tooltip, **style)
            errors = with_error_bars(base, rows).mark_rule()
            errors = errors.encode(across, alt.Y("low:Q", title=y), y2="high:Q", color=style["color"])
            drawn = _lines(base, also or {"": "value"}, None, x=across, color=style["color"])
            error_bars = [errors] if has_error_bars(rows) else []
            return layered(*drawn, points, *error_bars, **rows.size())

        return rows.in_panels(panel)

    return draw


def has_error_bars(rows: Rows) -> bool:
    return rows.has("ci_low") or rows.has("stderr")


def with_error_bars(base: Chart, rows: Rows) -> Chart:
    """Add `low` and `high`: the ends of a row's interval, or else of one standard error, or else the value itself."""
    if rows.has("ci_low"):
        valid, low, high = "isValid(datum.ci_low) && isValid(datum.ci_high)", "datum.ci_low", "datum.ci_high"
    else:
        valid, low, high = "isValid(datum.stderr)", "datum.value - datum.stderr", "datum.value + datum.stderr"
    return base.transform_calculate(
        has_ends=valid, low=f"{valid} ? {low} : datum.value", high=f"{valid} ? {high} : datum.value"
    )


def _lines(base: Chart, columns: dict[str, str], aggregate: str | None, **encoding: object) -> list[Chart]:
    """Return a line for each value of `columns`. Its keys are the labels in the legend."""
    scale = alt.Scale(domain=list(columns), range=DASHES[: len(columns)])
    legend = alt.Legend(title=None, symbolStrokeColor=GREY, symbolSize=400) if any(columns) else None
    return [
        base.transform_calculate(line=repr(label))
        .mark_line(strokeWidth=2 if column == "value" else 1.3)
        .encode(
            y=alt.Y(f"{aggregate}({column}):Q" if aggregate else f"{column}:Q", title=""),
            strokeDash=alt.StrokeDash("line:N", scale=scale, legend=legend),
            **encoding,
        )
        for label, column in columns.items()
    ]


def bars(x: str, baseline: str | None = None, format: str = ".0%") -> Draw:
    """A table with bars. Reads item, value, text (what the row says) and baseline."""

    def draw(rows: Rows) -> Chart:
        items, tooltip = rows.distinct("item"), rows.tooltip()
        item = alt.Y("item:N", title=None, scale=alt.Scale(domain=items), axis=alt.Axis(ticks=False, labelLimit=200))
        title = f"{x} (tick: {baseline})" if baseline else x

        def panel(base: Chart) -> Chart:
            base = base.encode(item, tooltip=tooltip)
            value = alt.X("value:Q", title=title, axis=alt.Axis(format=format, tickCount=4))
            layers = [
                base.mark_bar(color=COLOURS[5], cursor="pointer").encode(value),
                base.mark_text(align="left", dx=6, cursor="pointer").encode(x=alt.value(170), text="text:N"),
            ]
            if baseline:
                layers.append(base.mark_tick(color="black", thickness=2, opacity=1).encode(x="baseline:Q"))
            return layered(*layers, width=170, height=17 * len(items))

        return rows.in_panels(panel, columns=3 if max(map(len, rows.distinct("text"))) < 20 else 2, x="shared")

    return draw


def grid(legend: str, format: str, *, harm: int = 0, errors: bool = False) -> Draw:
    """A cell per head. Reads layer, head and value and, with `errors`, an interval or standard error.

    For a change, `harm` is the sign, 1 or -1, of the values that are bad. Those are drawn red, and the others blue.
    """

    def draw(rows: Rows) -> Chart:
        largest = max(abs(row["value"] or 0) for row in rows.values) or 1
        scale = alt.Scale(
            scheme="redblue" if harm else "blues", domain=[-largest if harm else 0, largest], reverse=harm > 0
        )
        colour = alt.Color("value:Q", title=legend, scale=scale, legend=alt.Legend(format=format))
        return cells(rows, *GRID, colour, format, largest, errors and has_error_bars(rows))

    return draw


def effects(legend: str) -> Draw:
    """A cell per head, with labels on each panel's strongest. Reads layer, head and value. An MLP's head is NULL."""

    def draw(rows: Rows) -> Chart:
        for row in rows.values:
            row["column"] = "MLP" if row["head"] is None else str(row["head"])
            row.setdefault("name", f"mlp {row['layer']}")
        order = sorted(rows.distinct("column"), key=lambda column: (len(column), column))
        across = alt.X("column:O", title="Head", sort=order, axis=alt.Axis(labelAngle=0))
        largest = max(abs(row["value"]) for row in rows.values) or 1
        colour = alt.Color("value:Q", title=legend, scale=alt.Scale(scheme="redblue", domain=[-largest, largest]))

        def panel(base: Chart) -> Chart:
            base = base.encode(across, GRID[1], tooltip=rows.tooltip())
            sized = base.transform_calculate(size="abs(datum.value)", text=r"[datum.name, format(datum.value, '+.2f')]")
            ranked = sized.transform_window(place="row_number()", sort=[alt.SortField("size", "descending")])
            named = ranked.transform_filter(f"datum.place <= {STRONGEST} && datum.size > 0")
            labels = named.mark_text(fontSize=9, dy=-5, cursor="pointer").encode(
                text="text:N", color=_text_colour(largest)
            )
            boxes = base.mark_rect(stroke="white", cursor="pointer").encode(colour)
            return layered(boxes, labels, width=alt.Step(32), height=alt.Step(26))

        return rows.in_panels(panel)

    return draw


def _text_colour(largest: float, least: float = 0) -> object:
    dark = least + 0.65 * (largest - least)
    return alt.when(f"abs(datum.value) > {dark}").then(alt.value("white")).otherwise(alt.value("black"))


def matrix(rows: Rows) -> Chart:
    """R² for each pair. Reads metric_a, metric_b and value."""
    x = alt.X("metric_b:N", title=None, axis=alt.Axis(labelAngle=-40, labelLimit=400))
    colour = alt.Color("value:Q", title="R²", scale=alt.Scale(scheme="blues", domain=[0, 1]))
    return cells(rows, x, alt.Y("metric_a:N", title=None, axis=alt.Axis(labelLimit=400)), colour, ".2f", 1)


def cells(
    rows: Rows,
    x: alt.X,
    y: alt.Y,
    colour: alt.Color,
    format: str,
    largest: float,
    errors: bool = False,
    least: float = 0,
) -> Chart:
    text_colour = _text_colour(largest, least)

    def panel(base: Chart) -> Chart:
        base = base.encode(x, y, tooltip=rows.tooltip())
        boxes = base.mark_rect(stroke="white", cursor="pointer").encode(colour)
        text = base.mark_text(fontSize=10, dy=-5 if errors else 0, cursor="pointer")
        layers = [boxes, text.encode(alt.Text("value:Q", format=format), color=text_colour)]
        if errors:
            half_width = f"'±' + format(max(datum.high - datum.value, datum.value - datum.low), '{format}')"
            below = (
                with_error_bars(base, rows)
                .transform_filter("datum.has_ends")
                .transform_calculate(half_width=half_width)
                .mark_text(fontSize=8, dy=7)
            )
            layers.append(below.encode(text="half_width:N", color=text_colour))
        return layered(
            *layers, width=alt.Step({".2f": 32, ".3~g": 50}.get(format, 42)), height=alt.Step(30 if errors else 22)
        )

    return rows.in_panels(panel)


def scatter(x: str | None, y: str | None) -> Draw:
    """Heads in a plane, each marked with its layer. Reads x, y, layer and head. Without titles it has no axes."""

    def draw(rows: Rows) -> Chart:
        layers = rows.distinct("layer")
        scale = alt.Scale(scheme="viridis", domain=[min(layers), max(layers)])
        late = f"datum.layer > {min(layers) + 0.55 * (max(layers) - min(layers))}"
        text_colour = alt.when(late).then(alt.value("black")).otherwise(alt.value("white"))
        _mark_outliers(rows, "x", "y")
        spans = [alt.Scale(zero=False, padding=12, nice=False)] * 2 if x else _equal_scales(rows)

        def panel(base: Chart) -> Chart:
            base = base.encode(
                alt.X("x:Q", scale=spans[0], axis=alt.Axis(title=x) if x else None),
                alt.Y("y:Q", scale=spans[1], axis=alt.Axis(title=y) if y else None),
                tooltip=rows.tooltip(),
            )
            colour = alt.Color("layer:Q", title="Layer", scale=scale, legend=alt.Legend(format="d", tickMinStep=1))
            heads = base.mark_circle(size=170, opacity=0.9, stroke="white", strokeWidth=0.5, cursor="pointer")
            numbers = base.mark_text(fontSize=8, cursor="pointer").encode(text="layer:N", color=text_colour)
            side = 460 if len(rows.panels) == 1 else 370
            return layered(
                heads.encode(colour), numbers, _outlier_labels(base, 9), width=side, height=side * (0.75 if x else 1)
            )

        return rows.in_panels(panel)

    return draw


def _equal_scales(rows: Rows) -> list[alt.Scale]:
    """Return scales for x and y that have the same units, so that distances are true."""
    ends = [(min(rows.distinct(axis)), max(rows.distinct(axis))) for axis in "xy"]
    half_width = 0.53 * max(high - low for low, high in ends) or 1
    return [
        alt.Scale(domain=[sum(pair) / 2 - half_width, sum(pair) / 2 + half_width], nice=False, zero=False)
        for pair in ends
    ]


def words_in_a_plane(rows: Rows) -> Chart:
    """Words as points. Reads x, y, form and role. In a long text, only the question and answers are labelled."""
    style, tooltip = rows.series("role", ROLES), rows.tooltip()
    few = len(rows.values) <= 30 * len(rows.panels)
    span = alt.Scale(zero=False, padding=16)

    def panel(base: Chart) -> Chart:
        base = base.encode(alt.X("x:Q", axis=None, scale=span), alt.Y("y:Q", axis=None, scale=span), tooltip=tooltip)
        faint = alt.when("datum.role === 'other'").then(alt.value(0.35)).otherwise(alt.value(0.95))
        points = base.mark_point(filled=True, size=40).encode(opacity=faint, **style)
        named = base if few else base.transform_filter("datum.role !== 'other' && datum.role !== 'supporting fact'")
        text = named.mark_text(fontSize=9, dy=-8, limit=70).encode(text="form:N")
        return layered(points, text, width=250, height=200, view=alt.ViewBackground(stroke="#cccccc"))

    return rows.in_panels(panel, columns=3)
