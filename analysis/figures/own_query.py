"""`attnwh plot --sql`: a user's rows as a grid of heads, or as a line over the layers."""

import math
import re
from collections import Counter, defaultdict
from decimal import Decimal

import pyarrow as pa

from attnwh.analysis.figures.figure import Figure
from attnwh.analysis.figures.gallery import marks
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.queries.needs import hints, left_out
from attnwh.queries.needs.reading import read_by
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, Row, counted_as, printable

MOST_ROWS, MOST_GROUPS = 20_000, 24
LIKELY = ("value", "mean", "diff")  # the number to draw, wherever it stands
# These are drawn only if there is no other number.
BESIDE = re.compile(r"seq|n|(.*_)?(df|documents|sequences|stderr|ci_low|ci_high|uniform)")
SHAPE = "Give layer, head and a number for a grid, or layer and a number for a line."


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
        raise AttnwhError(f"The query's layer and head must be whole numbers, and never NULL. {SHAPE}")
    number = _number(data.schema)
    drawn = [row for row in rows if _is_finite(row[number])]
    if not drawn:
        raise AttnwhError(f"Every {number} is NULL or not finite, so there is nothing to draw.")
    if lacking := len(rows) - len(drawn):
        notes.append(f"Not drawn: {counted_as(lacking, 'row')} whose {number} is NULL or not finite.")
    error, meaning = _error(drawn, number)
    texts = [field.name.lower() for field in data.schema if field.type in (pa.string(), pa.bool_())]
    groups, signs = _groups(drawn, keys, texts), any(row[number] < 0 for row in drawn)
    name, grouping = printable(number), "panel" if "head" in keys else "series"
    shaped = [
        {key: row[key] for key in keys}
        | {grouping: group or (name if grouping == "series" else None), "value": row[number]}
        | {n: row[c] for n, c in error.items()}
        for row, group in sorted(zip(drawn, groups, strict=True), key=lambda pair: pair[1])
    ]
    draw = (
        marks.grid(name, _format([row[number] for row in drawn]), harm=-signs, errors=True)
        if "head" in keys
        else marks.lines("Layer", name, series="series")
    )
    definition = Definition("query", f"{name} by {keys[-1]}", "", "", query, draw, reshaped=lambda _: shaped)
    return Figure(definition, query, data, [*meaning, *notes], [])


def _number(schema: pa.Schema) -> str:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    whole: dict[str, bool] = {
        f.name.lower(): pa.types.is_integer(f.type) for f in schema if any(kind(f.type) for kind in kinds)
    }
    if not (numbers := [name for name in whole if name not in ("layer", "head")]):
        raise AttnwhError(f"The query gives no number to draw. {SHAPE}")
    return min(numbers, key=lambda name: (name not in LIKELY, bool(BESIDE.fullmatch(name)), whole[name]))


def _error(rows: list[Row], number: str) -> tuple[dict[str, str], list[str]]:
    """The columns that hold the number's interval or else its standard error, and a note that says which."""
    others = [name for name, value in rows[0].items() if isinstance(value, float) and not BESIDE.fullmatch(name)]
    for prefix in (f"{number}_", f"{number.removesuffix('_diff').removesuffix('_change')}_", ""):
        low, high, stderr = (prefix + name for name in ("ci_low", "ci_high", "stderr"))
        if {low, high} <= rows[0].keys():
            ends = [
                (row[low], row[number], row[high]) for row in rows if _is_finite(row[low]) and _is_finite(row[high])
            ]
            if all(a <= value <= b for a, value, b in ends):
                return {"ci_low": low, "ci_high": high}, [f"With the interval from {low} to {high}."]
            return {}, [f"{low} and {high} are not drawn, since they do not enclose {number}."]
        if stderr in rows[0] and stderr != number and (prefix or number in LIKELY or others[:1] == [number]):
            return {"stderr": stderr}, ["With one standard error to each side."]
    return {}, []


def _groups(rows: list[Row], keys: list[str], texts: list[str]) -> list[str]:
    """Each row's panel or line: its run, and whatever other text tells apart the rows of one head or layer."""
    places = [tuple(row[key] for key in keys) for row in rows]
    seen = defaultdict(set)
    for place, row in zip(places, rows, strict=True):
        for name in texts:
            seen[name, place].add(row[name])
    telling = [name for name in texts if name == "run" or any(len(seen[name, place]) > 1 for place in places)]
    groups = [", ".join(str(row[name]) for name in telling) for row in rows]
    (_, place), count = Counter(zip(groups, places, strict=True)).most_common(1)[0]
    if count > 1:
        where = ", ".join(f"{key} {at}" for key, at in zip(keys, place, strict=True))
        raise AttnwhError(
            f"The query gives {count} rows for {where}. Average them, as `head_means` does, or tell them apart by a "
            "column of text, such as `run`."
        )
    if len(set(groups)) > MOST_GROUPS:
        raise AttnwhError(
            f"{' and '.join(telling)} would make over {MOST_GROUPS} panels or lines. Choose some with WHERE."
        )
    return groups


def _format(values: list[float]) -> str:
    """As many decimals for every cell as give the largest three digits."""
    decimals = 2 - math.floor(math.log10(max(map(abs, values)) or 1))
    return f".{max(decimals, 0)}f" if -3 <= decimals <= 4 else ".3~g"


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and math.isfinite(value)
