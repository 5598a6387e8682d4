"""CSV and TSV, with whichever separator they were saved."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from more_itertools import side_effect

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.ingest.corpus.formats.tables import fields, grid
from attnwh.support import AttnwhError

SEPARATORS = "\t,;|"
CHECKED = 20_000  # the rows of a TSV that tell whether it quotes, if only its start is wanted


def recognises(source: InputFile) -> bool:
    """Whether a file of another ending is a table: it has a header that names the text, above rows as wide."""
    for separator in SEPARATORS:
        rows = _sample(source, separator)
        for at, header in enumerate(rows[:3]):
            is_header = len(header) > 1 and grid.names_text(header, None) and all(len(c.split()) < 3 for c in header)
            if is_header and all(len(row) == len(header) for row in rows[at : at + 4]):
                return True
    return False


def has_column(source: InputFile, settings: ReadSettings) -> bool:
    """Whether a header, under some separator, has the --text-column."""
    tops = (row for separator in SEPARATORS for row in _sample(source, separator)[:3])
    return any(len(row) > 1 and grid.names_text(row, settings) for row in tops)


def rows(source: InputFile, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    separator = _separator(source, settings)
    quoted = separator != "\t" or _uses_quotes(source)
    return grid.rows(source, _cells(source, separator, quoted), settings)


def _cells(source: InputFile, separator: str, quoted: bool) -> Iterator[grid.Cells]:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    written: list[str] = []  # the lines of the latest row
    reader = csv.reader(
        side_effect(written.append, (line + "\n" for _, line in source.lines())),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise source.error(line, "a stray quote swallows the rows below it. Leave out --limit.")
            if line > 1 or not _declared(source):
                yield line, list(_unpadded(cells, "".join(written), quoted))
            line = reader.line_num + 1
            written.clear()
    except csv.Error as error:
        raise source.error(line, f"the quotes do not match ({error}). Double each quote inside quoted text.") from None


def _unpadded(cells: list[str], written: str, quoted: bool) -> Iterator[str]:
    """A row's cells. White space within quotes is the cell's own, and that round a cell without them is padding.

    The csv module does not say which cells had quotes, so this follows them through the row as it is `written`.
    """
    at = 0
    for cell in cells:
        start = at
        while written[at] == " ":
            at += 1
        if quoted and written[at] == '"':
            at += len(cell) + cell.count('"') + 2
            yield cell
        else:
            at += len(cell)
            yield cell if at - start == len(cell.strip()) else grid.Trimmed(cell.strip())
        at += 1  # the separator


def _declared(source: InputFile) -> str | None:
    """The separator that Excel's first line declares, as in `sep=;`."""
    match = re.fullmatch('"?sep=(.)"?', source.start[0]) if source.start else None
    return match[1] if match else None


def _sample(source: InputFile, separator: str) -> list[list[str]]:
    with suppress(csv.Error):
        return list(islice(csv.reader(source.start, delimiter=separator, skipinitialspace=True), grid.SEARCHED))
    return []


def _separator(source: InputFile, settings: ReadSettings) -> str:
    """The separator under which a header names the text and the most rows are equally wide.

    DuckDB's sniffer, which knows no header, picks wrongly where prose has commas and rows are ragged or unquoted.
    """
    usual = "\t" if settings.input_format == "tsv" or source.suffix in (".tsv", ".tab") else ","
    usual = "\t" if settings.no_header and source.suffix != ".csv" else usual

    def merit(separator: str) -> tuple[bool, int, bool]:
        rows = _sample(source, separator)
        named = [] if settings.no_header else [row for row in rows if grid.names_text(row, settings)]
        header = next((row for row in named if len(row) > 1), None)
        alone = any(len(row) == 1 and row in named for row in rows[:3])
        widths = [len(row) for row in rows if len(row) > 1 and (header or not alone)]
        return header is not None, max(map(widths.count, widths), default=0), separator == usual

    return _declared(source) or max(SEPARATORS, key=merit)


def _uses_quotes(source: InputFile) -> bool:
    """Whether a TSV quotes its cells. Spreadsheets do; GLUE does not, and there a stray quote would swallow rows."""
    try:
        rows = islice(_cells(source, "\t", True), CHECKED if source.partly else None)
        merged = [line for line, row in rows if len(row) == 1 and "\n" in row[0]]
    except AttnwhError:
        return False
    for line in merged:
        raise source.error(line, "quotes may join these lines, or be text. Save the file as CSV, or as plain text.")
    return True
