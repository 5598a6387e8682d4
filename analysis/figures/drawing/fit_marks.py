"""The charts of a fitted scorer: its weights, and its ROC curves."""

import altair as alt

from attnwh.analysis.figures.drawing.charts import COLOURS, GREY, Chart, Rows, layered

SIDE = 300


def weights(rows: Rows) -> Chart:
    """A bar for each chosen head, in the rows' order. Reads layer, head, value and folds."""
    tooltip = rows.tooltip()
    head = alt.Y("name:N", title="Head", sort=None, axis=alt.Axis(ticks=False))
    weight = alt.X("value:Q", title="Change in the log-odds for one standard deviation")
    colour = alt.when("datum.value < 0").then(alt.value(COLOURS[1])).otherwise(alt.value(COLOURS[0]))
    folds = alt.Opacity(
        "folds:Q",
        title="Folds that chose it",
        scale=alt.Scale(domain=[0, 5], range=[0.15, 1]),
        legend=alt.Legend(values=[1, 3, 5], symbolType="square", symbolFillColor=GREY, format="d"),
    )

    def panel(base: Chart) -> Chart:
        bars = base.mark_bar(cursor="pointer").encode(weight, head, folds, color=colour, tooltip=tooltip)
        return layered(bars, width=SIDE, height=alt.Step(17))

    return rows.in_panels(panel)


def roc_curves(rows: Rows) -> Chart:
    """A curve for each series, and the diagonal of chance. Reads series, auroc, false_positives and value."""
    style, tooltip = rows.series("series"), rows.tooltip()
    names = rows.distinct("series")
    for row in rows.values:
        row["line"] = names.index(row["series"])
    share = alt.Scale(domain=[0, 1])
    x = alt.X("false_positives:Q", title="False positive rate", scale=share, axis=alt.Axis(format=".0%"))
    y = alt.Y("value:Q", title="True positive rate", scale=share, axis=alt.Axis(format=".0%"))

    def panel(base: Chart) -> Chart:
        ordered = base.transform_calculate(step="datum.false_positives + datum.value")
        curves = ordered.mark_line(strokeWidth=1.8).encode(x, y, order="step:Q", color=style["color"], tooltip=tooltip)
        chance = base.transform_aggregate(count="count()").mark_rule(color=GREY, strokeDash=[4, 4])
        diagonal = chance.encode(x=alt.value(0), y=alt.value(SIDE), x2=alt.value(SIDE), y2=alt.value(0))
        areas = base.transform_aggregate(auroc="max(auroc)", groupby=["series", "line"])
        areas = areas.transform_calculate(text="'AUROC ' + format(datum.auroc, '.2f')")
        labels = areas.mark_text(align="right", fontWeight="bold", yOffset=alt.ExprRef("15 * datum.line"))
        labels = labels.encode(x=alt.value(SIDE - 6), y=alt.value(SIDE - 58), text="text:N", color=style["color"])
        return layered(diagonal, curves, labels, width=SIDE, height=SIDE)

    return rows.in_panels(panel)
