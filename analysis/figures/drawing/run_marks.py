"""The charts that compare many runs: which layers match, and how heads move over the steps of training."""

from operator import itemgetter

import altair as alt
from more_itertools import map_reduce

from attnwh.analysis.figures.drawing.charts import COLOURS, GREY, Chart, Rows, layered
from attnwh.analysis.figures.drawing.marks import Draw
from attnwh.analysis.figures.drawing.query_marks import Axis
from attnwh.support import Row

MOVERS = 5  # how many heads of a series are labelled
WIDTH, HEIGHT = 440, 280
LABEL_HEIGHT = 13


def layer_matches(rows: Rows) -> Chart:
    """How many of a layer's heads have their match in each layer of another run.

    Reads layer, other_layer, value, and agreed: how many of those matches both halves of the documents give.
    """
    largest, tooltip = max(rows.distinct("value")), rows.tooltip()
    across = alt.X("other_layer:O", title="Layer of the nearest head in the base run", axis=alt.Axis(labelAngle=0))
    scale = alt.Scale(range=["white", COLOURS[0]], domain=[0, largest], interpolate="rgb")
    colour = alt.Color("value:Q", title="Heads", scale=scale, legend=alt.Legend(format="d", tickMinStep=1))
    text_colour = alt.when(f"datum.value > {0.6 * largest}").then(alt.value("white")).otherwise(alt.value("black"))
    label = "datum.value + (isValid(datum.agreed) && datum.agreed < datum.value ? ' (' + datum.agreed + ')' : '')"

    def panel(base: Chart) -> Chart:
        base = base.encode(across, alt.Y("layer:O", title="Layer"), tooltip=tooltip)
        boxes = base.mark_rect(stroke="#e4e4e4").encode(colour)
        counts = base.transform_filter("datum.value > 0").transform_calculate(label=label).mark_text(fontSize=10)
        return layered(boxes, counts.encode(text="label:N", color=text_colour), width=alt.Step(36), height=alt.Step(24))

    return rows.in_panels(panel)


def trajectory(title: str, format: str, *, log_x: bool = False, log_y: bool = False) -> Draw:
    """A line for each head. Those that move most have a label and an interval.

    Reads layer, head, step, value, ci_low and ci_high.
    """

    def draw(rows: Rows) -> Chart:
        tooltip, movers = rows.tooltip(), _mark_movers(rows)
        ends = [row[end] for row in rows.values if row["moves"] for end in ("low", "high")]
        values = Axis(title, "float", log_y).as_numbers([*rows.distinct("value"), *ends])
        values["axis"].format = format
        across = alt.X("step", **Axis("Step", "integer", log_x).as_numbers(rows.distinct("step")))
        shades = [COLOURS[place % len(COLOURS)] for place in range(len(movers))]
        colour = alt.Color("name:N", scale=alt.Scale(domain=movers, range=shades), legend=None)

        def panel(base: Chart) -> Chart:
            lines = base.encode(across, alt.Y("value", **values), detail="name:N")
            others = lines.transform_filter("!datum.moves").mark_line(color=GREY, opacity=0.25, strokeWidth=0.8)
            moving = lines.transform_filter("datum.moves").encode(colour)
            bands = moving.mark_area(opacity=0.2).encode(alt.Y("low", **values), y2="high:Q")
            shown = alt.when("datum.moves").then(alt.value(1)).otherwise(alt.value(0))
            points = lines.mark_point(filled=True, size=25).encode(colour, opacity=shown, tooltip=tooltip)
            # Each label stands beside the end of its line, unless that would cover the one above it.
            last = base.transform_filter("isValid(datum.above)").encode(across, colour, text="name:N")
            labels = last.mark_text(align="left", dx=7, fontWeight="bold", y=alt.ExprRef(LABEL_Y))
            layers = [bands, moving.mark_line(strokeWidth=2), points, labels]
            if False in rows.distinct("moves"):  # Vega warns of a layer without rows
                layers.insert(0, others)
            return layered(*layers, width=WIDTH, height=HEIGHT)

        return rows.in_panels(panel, y="shared")

    return draw


# The label's height on the page. `above` has the last values of this line and of the labelled ones above it.
LABEL_Y = "max({})".format(
    ", ".join(
        f"length(datum.above) > {n} ? scale('y', datum.above[{n}]) + {n * LABEL_HEIGHT} : 0" for n in range(MOVERS)
    )
)


def _mark_movers(rows: Rows) -> list[str]:
    """Mark the rows of the heads in each panel whose values have the widest range. Return those heads' names."""
    names = []
    for row in rows.values:
        has_interval = row["ci_low"] is not None and row["ci_high"] is not None
        row["low"], row["high"] = (row["ci_low"], row["ci_high"]) if has_interval else (row["value"], row["value"])
        row["moves"] = False
    for in_panel in map_reduce(rows.values, itemgetter("panel_number")).values():
        lines = map_reduce(in_panel, itemgetter("name")).values()
        movers = sorted(lines, key=_range, reverse=True)[:MOVERS]
        names += [line[0]["name"] for line in movers]
        for line in movers:
            for row in line:
                row["moves"] = True
        above: list[float] = []
        for end in sorted((max(line, key=itemgetter("step")) for line in movers), key=lambda row: -row["value"]):
            above = [end["value"], *above]
            end["above"] = above
    return list(dict.fromkeys(names))


def _range(line: list[Row]) -> float:
    values = [row["value"] for row in line]
    return float(max(values) - min(values))
