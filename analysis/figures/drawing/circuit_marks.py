"""The charts of a circuit: its graph, and its faithfulness curve."""

import math
from operator import itemgetter

import altair as alt
import numpy as np
from more_itertools import map_reduce

from attnwh.analysis.figures.drawing.charts import COLOURS, GREY, Chart, Rows, layered
from attnwh.support import Row

ROW_HEIGHT, BOX_WIDTH, BOX_HEIGHT = 58, 60, 26  # in pixels
PORTS = {"query": -19, "key": 0, "value": 19}  # where each input enters a head's box
SIGNS = ["for the answer", "against it"]
CURVES = ["the strongest", "a random choice"]


def graph(rows: Rows) -> Chart:
    """Components as boxes, from the embeddings up to the logits. Reads the columns of `connections`, and value."""
    tooltip = [tip for tip in rows.tooltip() if tip.shorthand != "name:N"]
    sizes = [_place(own) for own in map_reduce(rows.values, itemgetter("panel_number")).values()]
    width, height = (max(each) for each in zip(*sizes, strict=True))
    across = alt.Scale(domain=[0, width], nice=False)
    upwards = alt.Scale(domain=[-BOX_HEIGHT, height + BOX_HEIGHT], nice=False)
    largest = max(row["size"] for row in rows.values) or 1

    def at(x: str, y: str) -> tuple[alt.X, alt.Y]:
        return alt.X(f"{x}:Q", scale=across, axis=None), alt.Y(f"{y}:Q", scale=upwards, axis=None)

    def panel(base: Chart) -> Chart:
        in_legend: Row = {"symbolType": "stroke", "symbolSize": 600}
        edges = base.transform_flatten(["x", "y"]).mark_line(interpolate="monotone", orient="horizontal", opacity=0.8)
        edges = edges.encode(
            *at("x", "y"),
            alt.Color("sign:N", title=None, scale=alt.Scale(domain=SIGNS, range=COLOURS[:2])).legend(**in_legend),
            alt.StrokeDash(
                "status:N", title=None, scale=alt.Scale(domain=["confirmed", "estimated"], range=[[1, 0], [5, 4]])
            ).legend(symbolStrokeColor=GREY, **in_legend),
            alt.StrokeWidth(
                "size:Q", title="Share of the answer", scale=alt.Scale(domain=[0, largest], range=[0.7, 7])
            ).legend(symbolStrokeColor=GREY, tickCount=4, **in_legend),
            detail="rank:N",
        )
        # A page shows its tooltips at points, so each line has an unseen one at its middle.
        middles = base.mark_point(opacity=0).encode(*at("middle_x", "middle_y"), tooltip=tooltip)
        nodes = base.transform_flatten(["node", "node_x", "node_y"]).encode(*at("node_x", "node_y"))
        box = {"width": BOX_WIDTH, "height": BOX_HEIGHT, "cornerRadius": 5, "stroke": GREY, "aria": False}
        is_head = "test(/^[0-9]/, datum.node)"
        boxes = nodes.mark_rect(**box).encode(
            fill=alt.when(is_head).then(alt.value("white")).otherwise(alt.value("#e8e8e8")),
            tooltip=[alt.Tooltip("node:N", title="component")],
        )
        names = nodes.transform_calculate(name_y=f"datum.node_y + ({is_head} ? 4 : 0)")
        names = names.mark_text(fontSize=12, fontWeight="bold").encode(*at("node_x", "name_y"), text="node:N")
        ports = base.mark_text(fontSize=9, color=GREY).encode(*at("port_x", "port_y"), text="port:N")
        return layered(edges, middles, boxes, names, ports, width=width, height=height + 2 * BOX_HEIGHT)

    return rows.in_panels(panel)


def _place(edges: list[Row]) -> tuple[float, float]:
    """Give each of a panel's rows its path, and the nodes that it is the first to have. Return the panel's size."""
    from attnwh.analysis.figures.drawing.graph_layout import NODE_WIDTH, lay_out  # scikit-learn is slow to import

    depths = {row["sender"]: _depth(row["sender"], row["sender_layer"]) for row in edges}
    depths |= {row["receiver"]: _depth(row["receiver"], row["layer"]) for row in edges}
    layout = lay_out(depths, [(row["sender"], row["receiver"]) for row in edges])
    undrawn, ports = dict(layout.nodes), set()
    for row, path in zip(edges, layout.paths, strict=True):
        (start_x, start_row), (end_x, end_row) = layout.nodes[row["sender"]], layout.nodes[row["receiver"]]
        end_x += PORTS.get(row["input"], 0)
        points = [(start_x, start_row * ROW_HEIGHT + y) for y in (0, BOX_HEIGHT / 2)]
        points += [(x, level * ROW_HEIGHT + y) for x, level in path for y in (-BOX_HEIGHT / 4, BOX_HEIGHT / 4)]
        points += [(end_x, end_row * ROW_HEIGHT + y) for y in (-BOX_HEIGHT / 2, 0)]
        row["x"], row["y"] = map(list, zip(*points, strict=True))
        row["middle_x"], row["middle_y"] = np.mean(points[len(points) // 2 - 1 :][:2], axis=0).tolist()
        new = {name: undrawn.pop(name) for name in (row["sender"], row["receiver"]) if name in undrawn}
        row |= {"node": list(new), "node_x": [x for x, _ in new.values()]}
        row["node_y"] = [level * ROW_HEIGHT for _, level in new.values()]
        is_new_port = row["input"] in PORTS and (row["receiver"], row["input"]) not in ports
        ports.add((row["receiver"], row["input"]))
        row |= {"port": row["input"][0] if is_new_port else "", "port_x": end_x, "port_y": end_row * ROW_HEIGHT - 7}
        row |= {"size": abs(row["value"]), "sign": SIGNS[row["value"] < 0]}
    width = max(max(row["x"]) for row in edges) + NODE_WIDTH / 2
    return width, max(level for _, level in layout.nodes.values()) * ROW_HEIGHT


def _depth(name: str, layer: int | None) -> float:
    if layer is None:
        return 0 if name == "embed" else math.inf
    return layer + {"mlp": 0.5, "mixer": 0.25}.get(name.split()[0], 0)


def curve(rows: Rows) -> Chart:
    """Faithfulness by size, with bars for the intervals. Reads size, series, value, ci_low and ci_high."""
    style, tooltip = rows.series("series", CURVES), rows.tooltip()
    x = alt.X("size:Q", title="Connections kept", scale=alt.Scale(type="log", nice=False, padding=8))
    x = x.axis(labelOverlap="greedy", labelSeparation=6)
    y = alt.Y("value:Q", title="Faithfulness on held-out documents")

    def panel(base: Chart) -> Chart:
        bar = base.mark_rule().encode(x, alt.Y("ci_low:Q", title=""), y2="ci_high:Q", color=style["color"])
        whole = base.transform_aggregate(count="count()").mark_rule(color=GREY, strokeDash=[4, 4])
        points = base.mark_point(filled=True, size=45, opacity=1).encode(x, y, tooltip=tooltip, **style)
        line = base.mark_line().encode(x, y, color=style["color"])
        bars = [bar] if rows.has("ci_low") else []
        return layered(*bars, whole.encode(y=alt.datum(1)), line, points, **rows.size())

    return rows.in_panels(panel)
