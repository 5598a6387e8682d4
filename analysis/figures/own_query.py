"""`attnwh plot --sql`: a user's rows as a grid of heads, or as a line over the layers."""

import math
import re
from collections import Counter, defaultdict
from decimal import Decimal

import pyarrow as pa

from attnwh.analysis.figures.drawing import marks
from attnwh.analysis.figures.figure import Figure
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.queries.needs import hints, left_out
from attnwh.queries.needs.reading import read_by
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, Row, counted_as, printable

MOST_ROWS, MOST_GROUPS = 20_000, 24
PREFERRED_COLUMNS = ("value", "mean", "diff")  # a column of one of these names is drawn, wherever it is
# Counts, errors and baselines are drawn only if the query has no other number.
AUXILIARY_COLUMN = re.compile(r"seq|n|(.*_)?(df|documents|sequences|stderr|ci_low|ci_high|uniform)")
SHAPE_HINT = "Give layer, head and a number for a grid, or layer and a number for a line."


def figure(session: Session, query: str) -> Figure:
    session.allow_users_files()
    reads = read_by(session, query)
    notes = left_out.notes(session, reads) + hints.unknown_runs(session, reads)
    data = session.table(f"FROM query(?) LIMIT {MOST_ROWS + 1}", [query])
    if not len(data):
        notes += hints.unknown_layers_and_heads(session, reads)
        raise AttnwhError(" ".join(["The query gives no rows.", *notes]))
    if len(data) > MOST_ROWS:
        too_many = f"The query gives over {MOST_ROWS:,} rows. Average them, as `head_means` does."
        raise AttnwhError(" ".join([too_many, *notes]))
    rows = [{name.lower(): value for name, value in row.items()} for row in data.to_pylist()]
    keys = [key for key in ("layer", "head") if key in rows[0]]
    if "layer" not in keys or not all(isinstance(row[key], int) for row in rows for key in keys):
        raise AttnwhError(f"The query's layer and head must be whole numbers, and never NULL. {SHAPE_HINT}")
    number = _column_to_draw(data.schema)
    drawn = [row for row in rows if _is_finite(row[number])]
    if not drawn:
        raise AttnwhError(f"Every {number} is NULL or not finite, so there is nothing to draw.")
    lacking = len(rows) - len(drawn)
    if lacking:
        notes.append(f"Not drawn: {counted_as(lacking, 'row')} whose {number} is NULL or not finite.")
    error_columns, error_notes = _error_columns(drawn, number)
    texts = [field.name.lower() for field in data.schema if field.type in (pa.string(), pa.bool_())]
    groups = _group_names(drawn, keys, texts)
    has_negatives = any(row[number] < 0 for row in drawn)
    name = printable(number)
    shaped = []
    for row, group in sorted(zip(drawn, groups, strict=True), key=lambda pair: pair[1]):
        grouping = {"panel": group or None} if "head" in keys else {"series": group or name}
        errors = {role: row[column] for role, column in error_columns.items()}
        shaped.append({key: row[key] for key in keys} | grouping | {"value": row[number]} | errors)
    draw = (
        marks.grid(name, _number_format([row[number] for row in drawn]), harm=-1 if has_negatives else 0, errors=True)
        if "head" in keys
        else marks.lines("Layer", name, series="series")
    )
    definition = Definition("query", f"{name} by {keys[-1]}", "", "", query, draw, reshaped=lambda _: shaped)
    return Figure(definition, query, data, [*error_notes, *notes], [])


def _column_to_draw(schema: pa.Schema) -> str:
    """Choose a column by its name if possible, and else the first number, preferring a fraction to an integer."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    numeric = [field for field in schema if any(is_kind(field.type) for is_kind in kinds)]
    is_integer: dict[str, bool] = {field.name.lower(): pa.types.is_integer(field.type) for field in numeric}
    numbers = [name for name in is_integer if name not in ("layer", "head")]
    if not numbers:
        raise AttnwhError(f"The query gives no number to draw. {SHAPE_HINT}")

    def rank(name: str) -> tuple[bool, bool, bool]:
        return name not in PREFERRED_COLUMNS, bool(AUXILIARY_COLUMN.fullmatch(name)), is_integer[name]

    return min(numbers, key=rank)


def _error_columns(rows: list[Row], number: str) -> tuple[dict[str, str], list[str]]:
    """Return the columns that hold the number's interval, or else its standard error, and a note that says which."""
    others = [
        name for name, value in rows[0].items() if isinstance(value, float) and not AUXILIARY_COLUMN.fullmatch(name)
    ]
    for prefix in (f"{number}_", f"{number.removesuffix('_diff').removesuffix('_change')}_", ""):
        low, high, stderr = (prefix + name for name in ("ci_low", "ci_high", "stderr"))
        if {low, high} <= rows[0].keys():
            ends = [
                (row[low], row[number], row[high]) for row in rows if _is_finite(row[low]) and _is_finite(row[high])
            ]
            if all(a <= value <= b for a, value, b in ends):
                return {"ci_low": low, "ci_high": high}, [f"With the interval from {low} to {high}."]
            return {}, [f"{low} and {high} are not drawn, since they do not enclose {number}."]
        if stderr in rows[0] and stderr != number and (prefix or number in PREFERRED_COLUMNS or others[:1] == [number]):
            return {"stderr": stderr}, ["With one standard error to each side."]
    return {}, []


def _group_names(rows: list[Row], keys: list[str], texts: list[str]) -> list[str]:
    """Name each row's panel or line by its run, and by any text column that differs within one head or layer."""
    places = [tuple(row[key] for key in keys) for row in rows]
    seen = defaultdict(set)
    for place, row in zip(places, rows, strict=True):
        for name in texts:
            seen[name, place].add(row[name])
    distinguishing = [name for name in texts if name == "run" or any(len(seen[name, place]) > 1 for place in places)]
    groups = [", ".join(str(row[name]) for name in distinguishing) for row in rows]
    (_, place), count = Counter(zip(groups, places, strict=True)).most_common(1)[0]
    if count > 1:
        where = ", ".join(f"{key} {at}" for key, at in zip(keys, place, strict=True))
        raise AttnwhError(
            f"The query gives {count} rows for {where}. Average them, as `head_means` does, or tell them apart by a "
            "column of text, such as `run`."
        )
    if len(set(groups)) > MOST_GROUPS:
        raise AttnwhError(
            f"{' and '.join(distinguishing)} would make over {MOST_GROUPS} panels or lines. Choose some with WHERE."
        )
    return groups


def _number_format(values: list[float]) -> str:
    """Return the format that shows the largest value with three digits. Every cell gets that many decimals."""
    decimals = 2 - math.floor(math.log10(max(map(abs, values)) or 1))
    return f".{max(decimals, 0)}f" if -3 <= decimals <= 4 else ".3~g"


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and math.isfinite(value)
