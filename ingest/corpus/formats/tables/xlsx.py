"""Excel workbooks."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.tables import fields, grid
from attnwh.ingest.corpus.formats.values import as_text, field_key
from attnwh.support import AttnwhError, first_line


def recognises(source: InputFile) -> bool:
    return source.magic.startswith(b"PK\x03\x04")


def rows(source: InputFile, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    return grid.rows(source, _cells(source, settings), settings)


def _cells(source: InputFile, settings: ReadSettings) -> Iterator[grid.Cells]:
    import openpyxl  # which every other ingest is spared

    try:
        with source.seekable() as file:
            source.check_unpacked(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            with warnings.catch_warnings(action="ignore"):  # about styles
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            width = 0
            for line, cells in _rows(_sheet(source, workbook, settings)):
                width = max(width, len(cells))  # a sheet does not store a row's last empty cells
                yield line, cells + [""] * (width - len(cells))
    except AttnwhError:
        raise
    except Exception as error:  # openpyxl has no error of its own
        raise source.error(None, f"the workbook cannot be read ({first_line(error)}). Save it as CSV.") from None


def _sheet(source: InputFile, workbook: Any, settings: ReadSettings) -> Any:
    if settings.sheet:
        choices = [sheet for sheet in workbook.worksheets if field_key(sheet.title) == field_key(settings.sheet)]
    else:
        tops = {sheet: [cells for _, cells in islice(_rows(sheet), grid.SEARCHED)] for sheet in workbook.worksheets}
        named = [sheet for sheet, top in tops.items() if any(grid.names_text(cells, settings) for cells in top)]
        choices = (
            named
            or [sheet for sheet, top in tops.items() if any("".join(cells).strip() for cells in top)]
            or workbook.worksheets[:1]
        )
    if len(choices) != 1:
        raise source.error(None, f"the sheets are {', '.join(workbook.sheetnames)}. Choose one with --sheet.")
    return choices[0]


def _rows(sheet: Any) -> Iterator[grid.Cells]:
    sheet.reset_dimensions()  # some programs record too small a size, which would drop rows
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        yield line, [_text(value) for value in row]


def _text(value: Any) -> str:
    """A cell as it would read if the sheet were saved as CSV."""
    from openpyxl.utils.escape import unescape

    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return str(unescape(value if isinstance(value, str) else as_text(value) or "")).replace("\r\n", "\n")
