"""Giving a column one type, so that a CSV file, whose cells are all text, attaches the same values as Parquet."""

import re
import unicodedata
from typing import Any

from attnwh.support import AttnwhError, note

NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,17})([.,][0-9]*)?|\.[0-9]+)(e(-[0-9]{1,3}|\+?[0-9]{1,2}))?")  # not 007
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([,.' ][0-9]{3})+([.,][0-9]+)?")
TRUTHS = {"true": True, "false": False}
MISSING = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "null")  # as SPSS, R, Excel, pandas and SQL write a gap


def typed(name: str, cells: list[Any]) -> list[Any]:
    """Return a column as numbers or as truth values, if all of it can be read so. A missing value becomes None."""
    if all(isinstance(cell, int | float | None) for cell in cells):
        return list(map(_whole_if_possible, cells))
    texts = ["" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip().lower() for cell in cells]
    given = [text for text in texts if text not in MISSING]
    if given and all(text in TRUTHS for text in given):
        return list(map(TRUTHS.get, texts))
    others = [text for text in given if not (NUMBER.fullmatch(text) or THOUSANDS.fullmatch(text))]
    if given and not others:
        _refuse_thousands(name, given)
        return [None if text in MISSING else _number(text) for text in texts]
    if 2 * len(others) < len(given):
        note(f"Warning: the column {name!r} is stored as text, because it has {others[0][:40]!r} among its numbers.")
    return [None if isinstance(cell, str) and not cell.strip() else cell for cell in cells]


def _refuse_thousands(name: str, numbers: list[str]) -> None:
    """Refuse numbers with marks for thousands. A comma is a decimal mark only if some number shows that it is."""
    with_commas = [text for text in numbers if "," in text]
    is_unclear = all(map(THOUSANDS.fullmatch, with_commas)) or any("." in text for text in numbers)
    marked = [text for text in numbers if not NUMBER.fullmatch(text)] + (with_commas if is_unclear else [])
    if marked:
        raise AttnwhError(
            f"In the column {name!r}, a mark in {marked[0]} could stand for decimals or thousands. "
            "Save the numbers with a decimal point, and no other mark."
        )


def _number(text: str) -> int | float:
    if text.lstrip("+-").isdecimal():
        return int(text)
    number: int | float = _whole_if_possible(float(text.replace(",", ".")))
    return number


def _whole_if_possible(cell: Any) -> Any:
    """A data frame holds 1 as 1.0 if its column has a gap."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15
    return int(cell) if is_whole else cell
