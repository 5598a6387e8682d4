"""CSV and TSV, with whichever separator they were saved."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.source import MAX_LINE, Source
from attnwh.ingest.corpus.formats.tables import fields, grid
from attnwh.support import AttnwhError

SEPARATORS = "\t,;|"


def recognises(source: Source) -> bool:
    """Whether a file of another ending is a table: it has a header that names the text, above rows as wide."""
    for separator in SEPARATORS:
        rows = _sample(source, separator)
        for at, header in enumerate(rows[:3]):
            is_header = len(header) > 1 and grid.names_text(header, None) and all(len(c.split()) < 3 for c in header)
            if is_header and all(len(row) == len(header) for row in rows[at : at + 4]):
                return True
    return False


def rows(source: Source, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    separator = _separator(source, settings)
    quoted = separator != "\t" or _uses_quotes(source)
    return grid.rows(source, _cells(source, separator, quoted), settings)


def _cells(source: Source, separator: str, quoted: bool) -> Iterator[grid.Cells]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    reader = csv.reader(
        (line + "\n" for _, line in source.lines()),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if line > 1 or not _declared(source):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise source.error(line, f"the quotes do not match ({error}). Double each quote inside quoted text.") from None


def _declared(source: Source) -> str | None:
    """The separator that Excel's first line declares, as in `sep=;`."""
    match = re.fullmatch('"?sep=(.)"?', source.start[0]) if source.start else None
    return match[1] if match else None


def _sample(source: Source, separator: str) -> list[list[str]]:
    with suppress(csv.Error):
        return list(islice(csv.reader(source.start, delimiter=separator, skipinitialspace=True), grid.SEARCHED))
    return []


def _separator(source: Source, settings: ReadSettings) -> str:
    """The separator under which a header names the text and the most rows are equally wide.

    DuckDB's sniffer, which knows no header, picks wrongly where prose has commas and rows are ragged or unquoted.
    """
    usual = "\t" if settings.input_format == "tsv" or source.suffix in (".tsv", ".tab") else ","

    def merit(separator: str) -> tuple[bool, int, bool]:
        rows = _sample(source, separator)
        header = next((row for row in rows if len(row) > 1 and grid.names_text(row, settings)), None)
        alone = any(len(row) == 1 and grid.names_text(row, settings) for row in rows[:3])
        widths = [len(row) for row in rows if len(row) > 1 and (header or not alone)]
        return header is not None, max(map(widths.count, widths), default=0), separator == usual

    return _declared(source) or max(SEPARATORS, key=merit)


def _uses_quotes(source: Source) -> bool:
    """Whether a TSV quotes its cells. Spreadsheets do; GLUE does not, and there a stray quote would swallow rows."""
    try:
        merged = [
            (line, len(row), "\t" in cell) for line, row in _cells(source, "\t", True) for cell in row if "\n" in cell
        ]
    except AttnwhError:
        return False
    if any(has_tabs for _, _, has_tabs in merged):  # whole rows between two stray quotes
        return False
    for line in (line for line, width, _ in merged if width == 1):
        raise source.error(line, "quotes may join these lines, or be text. Save the file as CSV, or as plain text.")
    return True
