"""Cells in rows, as a spreadsheet has them: finding the header, and naming each row's fields by it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES
from attnwh.ingest.corpus.formats.tables.fields import NamedFields
from attnwh.ingest.corpus.formats.values import field_key
from attnwh.support import note

Cells = tuple[int, list[str]]  # a row's line, and its cells
SEARCHED = 50
TITLE_ROWS = 4  # that may stand above the header and be as full as it


class Trimmed(str):
    """A cell that had white space round it, and no quotes to show that this was meant."""


def names_text(cells: list[str], settings: ReadSettings | None) -> bool:
    wanted = list(map(field_key, settings.text_fields if settings else [])) or TEXT_NAMES
    return any(field_key(cell) in wanted for cell in cells)


def rows(source: InputFile, grid: Iterable[Cells], settings: ReadSettings) -> Iterator[NamedFields]:
    filled = (row for row in grid if any(map(str.strip, row[1])))
    if not (first := list(islice(filled, SEARCHED))):
        return
    top = [(line, _stripped(cells)) for line, cells in first]  # in which the header is looked for
    if settings.no_header:  # one is made up, which numbers the columns
        widths = [len(cells) for _, cells in top]
        top.insert(0, (0, [str(n + 1) for n in range(max(widths, key=widths.count))]))
    at = 0 if settings.no_header else _header(source, top, settings)
    if at:
        note(f"{source.at(top[at][0])} is taken as the header; what stands above it is not read.")
    header = top[at][1]
    names = [cell.lower() for cell in header]
    if repeated := [name for name, count in Counter(map(field_key, names)).items() if name and count > 1]:
        raise source.error(top[at][0], f"two columns are called {repeated[0]!r}. Rename one.")
    named = max(n for n, name in enumerate(names, 1) if name)
    for line, cells in chain(first[0 if settings.no_header else at + 1 :], filled):
        if _stripped(cells) == header and not settings.no_header:  # where files were joined
            continue
        if any(_stripped(cells[len(names) :])) or len(cells) < named:
            raise source.error(
                line,
                f"the row has {len(cells)} cells and the {'others' if settings.no_header else 'header'} {len(names)}. "
                "Put quotes round text that has a separator or a line break in it.",
            )
        pairs = enumerate(zip(names, cells, strict=False), 1)
        fields = {name or f"column {n}": cell for n, (name, cell) in pairs if name or cell.strip()}
        for name in (name for name, cell in fields.items() if isinstance(cell, Trimmed)):
            source.trimmed.setdefault(field_key(name), source.at(line))
        yield source.at(line), {name: str(cell) or None for name, cell in fields.items()}


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _header(source: InputFile, top: list[Cells], settings: ReadSettings) -> int:
    """Which row is the header: the first that is about as full as most, unless one near it names the text."""
    widths = [sum(map(bool, cells)) for _, cells in top]
    usual = max(widths, key=lambda width: (widths.count(width), width))
    full = next(n for n, width in enumerate(widths) if width >= (1 if usual == 1 else max(2, usual - 1)))
    ambiguous = f"this or line {top[full][0]} could be the header. Give --text-column."
    named = [n for n, (_, cells) in enumerate(top[: full + TITLE_ROWS]) if names_text(cells, settings)]
    if early := [n for n in named if n <= full]:
        return max(early, key=lambda n: widths[n])
    # Below a full row, a cell such as `comment` may be data. A blank row above it says not, as does the name `text`.
    for n in named:
        if _opens_block(top, n) and widths[n] >= usual - 1:
            return n
        if _is_names(top[n][1]) and field_key(settings.text_column or "text") in map(field_key, top[n][1]):
            if usual == 1 or settings.text_column or not _is_names(top[full][1]):
                return n
            raise source.error(top[n][0], ambiguous)
    if full + 2 < len(top) and _opens_block(top, full + 1):
        raise source.error(top[full + 1][0], ambiguous)
    (line, header), below = top[full], [cells for _, cells in top[full + 1 :] if cells != top[full][1]]
    recurs = sum("" != name == cell for cells in below for name, cell in zip(header, cells, strict=False))
    if not _is_names(header) or (len(header) > 1 and recurs + any(" " in name for name in header) > 1):
        longest = max(range(len(header)), key=lambda n: sum(len(cells[n]) for _, cells in top if n < len(cells)))
        raise source.error(
            line,
            f"this looks like data, not a header. If it is, give --no-header --text-column {longest + 1}, "
            "and any --label-column by its number too. If not, give --text-column the name of the text's column.",
        )
    return full


def _opens_block(top: list[Cells], n: int) -> bool:
    """Whether a row could be names, and has a blank row above it and none below."""
    lines = [line for line, _ in top[n - 1 : n + 2]]
    return _is_names(top[n][1]) and lines[0] + 1 < lines[1] >= lines[-1] - 1


def _is_names(cells: list[str]) -> bool:
    return not any(len(cell.split()) > 3 or re.fullmatch(r"[-+]?[0-9.]+|.*[.!?]", cell) for cell in cells)
