"""Giving a column one type, so that a CSV file, whose cells are all text, attaches the same values as Parquet."""

import re
from typing import Any

from attnwh.support import AttnwhError

NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,17})([.,][0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")  # but not a code, 007
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")  # or a decimal comma and three places
TRUTHS = {"true": True, "false": False}
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}  # as R, Excel, pandas and SQL write a missing number


def typed(name: str, cells: list[Any]) -> list[Any]:
    """Return a column as numbers or as truth values, if all of it can be read so. A missing value becomes None."""
    texts = [None if cell is None else str(cell).strip().lower() for cell in cells]
    given = [text for text in texts if text is not None and text not in MISSING]
    if all(text in TRUTHS for text in given):
        return [TRUTHS.get(text or "") for text in texts] if given else _without_blanks(cells)
    if not all(map(NUMBER.fullmatch, given)):
        is_numeric = all(isinstance(cell, int | float | None) for cell in cells)
        return [_whole_if_possible(cell) for cell in cells] if is_numeric else _without_blanks(cells)
    with_commas = [text for text in given if "," in text]
    if with_commas and (all(map(THOUSANDS.fullmatch, with_commas)) or any("." in text for text in given)):
        raise AttnwhError(
            f"In the column {name!r}, the comma of {with_commas[0]} could mark decimals or thousands. "
            "Save the numbers with a decimal point, and no other mark."
        )
    return [None if text is None or text in MISSING else _number(text) for text in texts]


def _number(text: str) -> int | float:
    number: int | float = _whole_if_possible(float(text.replace(",", ".")))
    return int(text) if text.lstrip("+-").isdecimal() else number


def _whole_if_possible(cell: Any) -> Any:
    """A data frame holds 1 as 1.0 if its column has a gap."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15
    return int(cell) if is_whole else cell


def _without_blanks(cells: list[Any]) -> list[Any]:
    return [None if isinstance(cell, str) and not cell.strip() else cell for cell in cells]
