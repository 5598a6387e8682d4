"""Choosing how to draw a query's rows. Nothing is averaged: each row that is drawn is one mark."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from attnwh.analysis.figures.drawing import marks, query_marks
from attnwh.analysis.figures.drawing.query_marks import MOST_GROUPS, Axis, Kind, Mark
from attnwh.analysis.figures.own_query.columns import Columns, count_distinct
from attnwh.analysis.figures.settings import PlotSettings
from attnwh.support import AttnwhError, Row, counted_as

MOST_LABELS = 300  # along an axis


@dataclass(frozen=True)
class ChartData:
    """A query's rows with the columns that a chart reads."""

    title: str
    draw: marks.Draw
    rows: list[Row]
    notes: list[str]
    error_bars: str | None


def grid_of_heads(columns: Columns, settings: PlotSettings) -> ChartData:
    place, panel = ["layer", "head"], columns.named("panel", settings.panel)
    if any(columns.kinds[key] != "integer" or any(row[key] is None for row in columns.rows) for key in place):
        raise AttnwhError("For a grid, layer and head must be whole numbers, and never NULL. For a chart, give --x.")
    number = columns.named("y", settings.y) or columns.number_to_draw([*place, panel])
    if columns.kinds[number] == "text":
        raise AttnwhError(
            f"--y {settings.y} is not a number, so it cannot fill a grid of heads. For a chart, give --x."
        )
    rows, notes = _with_numbers(columns.rows, [number])
    panels = columns.telling_apart(rows, place, [name for name in (panel, "run") if name and name in columns.kinds])
    _require_one_each(rows, place, panels)
    _require_few(rows, panels)
    errors, error_bars = columns.errors_of(number, rows)
    roles = {"layer": "layer", "head": "head", "value": number} | errors
    shaped = [_in_roles(row, roles) | {"panel": _panel_title(columns, row, panels)} for row in _sorted(rows, panels)]
    values, name = [row[number] for row in rows], columns.titles[number]
    draw = marks.grid(name, _number_format(values), harm=-1 if min(values) < 0 else 0, errors=True)
    return ChartData(f"{name} by head", draw, shaped, notes, error_bars)


def any_chart(columns: Columns, settings: PlotSettings) -> ChartData:
    color, panel = columns.named("color", settings.color), columns.named("panel", settings.panel)
    x = columns.named("x", settings.x) or next((name for name in ("layer", "step") if name in columns.kinds), None)
    if x is None:
        raise AttnwhError("The query has no column layer or step. Name the column for the x axis with --x.")
    y = columns.named("y", settings.y) or columns.number_to_draw([x, color, panel, "layer", "head"])
    rows, notes = _with_numbers(columns.rows, [name for name in (x, y, color) if name])
    panels = [panel] if panel else []
    _require_few(rows, panels)
    may_be_heat_map = not (settings.mark or settings.log_x or settings.log_y)
    if settings.mark == "heatmap" or (may_be_heat_map and _is_heat_map(columns, rows, x, y, color, panels)):
        if not color or columns.kinds[color] == "text" or settings.log_x or settings.log_y:
            raise AttnwhError("A heat map needs a number for --color, and has no log scale. Give another --mark.")
        return _heat_map(columns, rows, x, y, color, panels, notes)
    if columns.kinds[x] == columns.kinds[y] == "text":
        raise AttnwhError(f"Neither {x} nor {y} is a number. Give a number as --y or, for a heat map, as --color.")

    is_log = {x: settings.log_x, y: settings.log_y}
    for name in filter(is_log.get, is_log):
        rows, more_notes = _on_log_scale(columns, rows, name)
        notes += more_notes
    is_sideways = columns.kinds[y] == "text"
    key, number = (y, x) if is_sideways else (x, y)
    groups = _groups(columns, rows, key, color, panels, is_required=not (settings.x or settings.mark))
    colours = [color] if color else groups
    mark = settings.mark or _default_mark(columns, rows, key, color, [*panels, *groups], is_log[number])
    if mark != "point":
        _require_one_each(rows, [key], [*panels, *groups])
    if mark == "bar" and any(is_log.values()):
        raise AttnwhError("A bar starts from 0, which a log scale does not have. Give --mark point or --mark line.")
    colour_kind: Kind = columns.kinds[color] if color else "text"
    if colour_kind == "text":
        _require_few(rows, colours)
    if columns.kinds[key] == "text" or mark == "bar":
        _require_few(rows, [key], MOST_LABELS, "labels on an axis")

    errors, error_bars = columns.errors_of(number, rows)
    shaped = []
    for row in _sorted(rows, panels):
        series = row[color] if color else _label(row, groups)
        labels = {"series": series, "line": _label(row, groups), "panel": _panel_title(columns, row, panels)}
        shaped.append(_in_roles(row, {"x": key, "value": number} | errors) | labels)
    key_axis, value_axis = (_axis(columns, rows, name, is_log=is_log[name]) for name in (key, number))
    colour = Axis(", ".join(columns.titles[name] for name in colours), colour_kind) if colours else None
    draw = query_marks.chart(mark, key_axis, value_axis, colour, is_sideways=is_sideways)
    return ChartData(f"{value_axis.title} by {key_axis.title}", draw, shaped, notes, error_bars)


def _axis(columns: Columns, rows: list[Row], name: str, *, is_log: bool = False) -> Axis:
    return Axis(columns.titles[name], columns.kinds[name], is_log, tuple(dict.fromkeys(row[name] for row in rows)))


def _groups(
    columns: Columns, rows: list[Row], key: str, color: str | None, panels: list[str], *, is_required: bool
) -> list[str]:
    """Return the columns whose values make one line, or one kind of bar."""
    given = []
    if color:
        given = [color]
    elif is_required and key == "layer" and "run" in columns.kinds:
        given = ["run"]
    found = columns.telling_apart(rows, [key, *panels], given)
    if is_required and not color:
        _require_one_each(rows, [key], [*panels, *found])
        return found
    is_enough = count_distinct(rows, [key, *panels, *found]) == len(rows)
    # Names that each row has for itself, such as those of heads, make no lines.
    makes_lines = count_distinct(rows, [*panels, *found]) < len(rows)
    can_be_shown = columns.kinds[key] != "text" if color else count_distinct(rows, found) <= MOST_GROUPS
    return found if is_enough and makes_lines and can_be_shown else given


def _default_mark(
    columns: Columns, rows: list[Row], key: str, color: str | None, groups: list[str], is_log: bool
) -> Mark:
    if count_distinct(rows, [key, *groups]) < len(rows) or (color and columns.kinds[color] == "float"):
        return "point"
    if columns.kinds[key] == "text":
        return "point" if is_log else "bar"
    is_shared_by_lines = 2 * count_distinct(rows, [key]) <= len(rows)
    return "line" if columns.kinds[key] == "integer" or is_shared_by_lines else "point"


def _is_heat_map(columns: Columns, rows: list[Row], x: str, y: str, color: str | None, panels: list[str]) -> bool:
    """Whether --color gives the values of cells, and not groups of marks.

    A float does. An integer could be a layer, so it does only if it is named as a count, or if both axes are text.
    """
    axes = {columns.kinds[x], columns.kinds[y]}
    if not color or "float" in axes or count_distinct(rows, [x, y, *panels]) < len(rows):
        return False
    is_count = axes == {"text"} or color == "n" or color.startswith("count")
    return columns.kinds[color] == "float" or (columns.kinds[color] == "integer" and is_count)


def _heat_map(
    columns: Columns, rows: list[Row], x: str, y: str, color: str, panels: list[str], notes: list[str]
) -> ChartData:
    for name in (x, y):
        _require_few(rows, [name], MOST_LABELS, "labels on an axis")
    _require_one_each(rows, [x, y], panels)
    roles = {"x": x, "y": y, "value": color}
    shaped = [_in_roles(row, roles) | {"panel": _panel_title(columns, row, panels)} for row in _sorted(rows, panels)]
    across, down, colour = (_axis(columns, rows, name) for name in (x, y, color))
    number_format = "d" if colour.kind == "integer" else _number_format([row[color] for row in rows])
    draw = query_marks.heat_map(across, down, colour, number_format)
    return ChartData(f"{colour.title} by {across.title} and {down.title}", draw, shaped, notes, None)


def _with_numbers(rows: list[Row], names: list[str]) -> tuple[list[Row], list[str]]:
    """Leave out the rows in which one of these columns has no number, and say so."""
    notes = []
    for name in dict.fromkeys(names):
        kept = [row for row in rows if row[name] is not None]
        if not kept:
            raise AttnwhError(f"Every {name} is NULL or not finite, so there is nothing to draw.")
        if len(kept) < len(rows):
            notes.append(f"Not drawn: {counted_as(len(rows) - len(kept), 'row')} whose {name} is NULL or not finite.")
        rows = kept
    return rows, notes


def _on_log_scale(columns: Columns, rows: list[Row], name: str) -> tuple[list[Row], list[str]]:
    """Leave out the rows whose value is not above 0. In a column of integers, such as steps, 0 is kept."""
    if columns.kinds[name] == "text":
        raise AttnwhError(f"{name} is not a number, so it cannot have a log scale. Leave out the log option.")
    kept = [row for row in rows if row[name] > 0 or (row[name] == 0 and columns.kinds[name] == "integer")]
    if not kept:
        raise AttnwhError(f"No {name} is above 0, so a log scale would show nothing. Leave out the log option.")
    lacking = len(rows) - len(kept)
    return kept, [f"Not drawn: {counted_as(lacking, 'row')} whose {name} is not above 0."] if lacking else []


def _require_one_each(rows: list[Row], place: Sequence[str], groups: Sequence[str]) -> None:
    ((values, count),) = Counter(tuple(row[name] for name in (*place, *groups)) for row in rows).most_common(1)
    if count > 1:
        where = ", ".join(f"{name} {value}" for name, value in zip(place, values, strict=False))
        raise AttnwhError(
            f"The query gives {count} rows for {where}. Average them, as `head_means` does, tell them apart by a "
            "column of text, such as `run`, or choose the columns with --x, --color and --panel."
        )


def _require_few(
    rows: list[Row], names: Sequence[str], most: int = MOST_GROUPS, what: str = "panels or colours"
) -> None:
    if count_distinct(rows, names) > most:
        raise AttnwhError(f"{' and '.join(names)} would make over {most} {what}. Choose some with WHERE.")


def _in_roles(row: Row, roles: dict[str, str]) -> Row:
    return {role: row[column] for role, column in roles.items()}


def _label(row: Row, names: Sequence[str]) -> str | None:
    return ", ".join(str(row[name]) for name in names) if names else None


def _panel_title(columns: Columns, row: Row, panels: list[str]) -> str | None:
    """Title a panel with its values. A number gets its column's name too, as in `layer 3`."""
    parts = [row[name] if columns.kinds[name] == "text" else f"{columns.titles[name]} {row[name]}" for name in panels]
    return ", ".join(parts) or None


def _sorted(rows: list[Row], panels: list[str]) -> list[Row]:
    """Put the panels in order. Within each, the rows keep the query's order."""
    return sorted(rows, key=lambda row: [(row[name] is None, row[name]) for name in panels])


def _number_format(values: list[float]) -> str:
    """Return the format that shows the largest value with three digits. Every cell gets that many decimals."""
    decimals = 2 - math.floor(math.log10(max(map(abs, values)) or 1))
    return f".{max(decimals, 0)}f" if -3 <= decimals <= 4 else ".3~g"
