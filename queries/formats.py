"""Writing a result as a table, CSV, JSON or Parquet, batch by batch."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.queries import catalog
from attnwh.queries.library import literal
from attnwh.queries.session import Stream, explained
from attnwh.support.errors import AttnwhError, first_line, note

Format = Literal["table", "csv", "json", "parquet"]
FLOATS = ("FLOAT", "DOUBLE")
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*\)")
NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')  # outside strings
CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
FORMULA = r"^[\s\x00]*[-=+@＝＋－＠]"  # how a cell starts that a spreadsheet evaluates
FORMULA_NOTE = "A spreadsheet would take some of this text for formulas. To open it in one, add --spreadsheet."


def of_name(output: str | os.PathLike[str] | None) -> Format:
    endings: dict[str, Format] = {".csv": "csv", ".json": "json", ".parquet": "parquet"}
    return endings.get(Path(output or "").suffix.lower(), "table")


def write(stream: Stream, out: IO[bytes], format: Format, *, spreadsheet: bool = False) -> None:
    if spreadsheet and format != "csv":
        raise AttnwhError("--spreadsheet is for CSV. Add --format csv, or leave it out.")
    if format == "parquet":
        _parquet(stream, out)
    elif format == "csv":
        if write_csv(stream, out, spreadsheet=spreadsheet):
            note(FORMULA_NOTE)
    else:
        for text in {"table": table, "json": _json}[format](stream):
            out.write(text.encode())


def table(stream: Stream) -> Iterator[str]:
    """Aligned columns, with floats to six significant digits. Widths come from the first batch."""
    if stream.schema.names == ["explain_key", "explain_value"]:  # a drawing, not a table
        yield from (f"{printable(line)}\n" for plan in stream.table()[1].to_pylist() for line in plan.split("\n"))
        return
    cells = [f"printf('%.6g', c{n})" if kind in FLOATS else f"c{n}::VARCHAR" for n, kind in enumerate(stream.types)]
    numeric = [NUMBER.fullmatch(kind) is not None for kind in stream.types]
    header = [printable(name) for name in stream.schema.names]
    widths: list[int] = []

    def line(row: list[str]) -> str:
        padded = (
            " " * (width - _width(cell)) + cell if right else cell + " " * (width - _width(cell))
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        return "  ".join(padded).rstrip() + "\n"

    for batch in _mapped(stream, f"[{', '.join(cells)}]"):
        rows = [["NULL" if cell is None else printable(cell) for cell in row] for row in batch.to_pylist()]
        if not widths:
            widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]
            yield line(header) + line(["-" * width for width in widths])
        yield "".join(map(line, rows))
    if not widths:
        yield "  ".join(header) + "\n(no rows)\n"


def printable(text: str) -> str:
    """With control characters spelt out, so that a corpus cannot command the terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def write_csv(stream: Stream, out: IO[bytes], *, spreadsheet: bool = False) -> bool:
    """NULL is an empty field, and empty text is `""`. True if text was left that a spreadsheet would evaluate.

    For a spreadsheet, such text gets an apostrophe before it, and the file a byte order mark.
    """

    def field(value: str) -> str:
        if spreadsheet:
            value = f"if(regexp_matches({value}, '{FORMULA}|^[\\t\\r]'), chr(39) || {value}, {value})"
        separators = ",;\\t" if spreadsheet else ","
        quoted = f"""'"' || replace({value}, '"', '""') || '"'"""
        return f"""CASE WHEN regexp_matches({value}, '^$|["{separators}\\r\\n]') THEN {quoted} ELSE {value} END"""

    def cell(column: str, kind: str) -> str:
        if spreadsheet and kind in FLOATS:  # -inf reads as a formula
            return f"if(isfinite({column}), {column}::VARCHAR, {field(f'{column}::VARCHAR')})"
        return column if NUMBER.fullmatch(kind) else field(f"{column}::VARCHAR")

    def line(fields: list[str], texts: list[str]) -> str:
        risks = [] if spreadsheet else [f"regexp_matches({text}, '(?s){FORMULA}.')" for text in texts]
        joined = ", ',', ".join(fields)
        return f"{{text: concat({joined}, chr(10)), risky: list_contains([{', '.join(['false', *risks])}], true)}}"

    names = [literal(name) for name in stream.schema.names]
    with catalog.connect() as con:
        header = con.sql(f"SELECT {line([field(name) for name in names], names)}").fetchall()[0][0]
    out.write(codecs.BOM_UTF8 * spreadsheet + header["text"].encode())
    risky = bool(header["risky"])
    cells = [cell(f"c{n}", kind) for n, kind in enumerate(stream.types)]
    texts = [f"c{n}::VARCHAR" for n, kind in enumerate(stream.types) if not NUMBER.fullmatch(kind)]
    for batch in _mapped(stream, line(cells, texts)):
        lines, risks = batch.flatten()
        out.write("".join(lines.to_pylist()).encode())
        risky = risky or True in risks.unique().to_pylist()
    return risky


def _json(stream: Stream) -> Iterator[str]:
    """One array of objects. JSON has no NaN or infinity, so they become null."""
    fields = ", ".join(
        f"{literal(name)}, " + (f"if(isfinite(c{n}), c{n}, NULL)" if kind in FLOATS else f"c{n}")
        for n, (name, kind) in enumerate(zip(distinct(stream.schema.names), stream.types, strict=True))
    )
    opening, nested = "[", any(re.search("FLOAT|DOUBLE|JSON", kind) and kind not in FLOATS for kind in stream.types)
    for batch in _mapped(stream, f"json_object({fields})"):
        text = ",\n ".join(batch.to_pylist())
        yield opening + (NOT_FINITE.sub(lambda match: match[1] or "null", text) if nested else text)
        opening = ",\n "
    yield "[]\n" if opening == "[" else "]\n"


def _parquet(stream: Stream, out: IO[bytes]) -> None:
    names = distinct(stream.schema.names)
    schema = pa.schema(field.with_name(name) for field, name in zip(stream.schema, names, strict=True))
    try:
        writer = pq.ParquetWriter(out, schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise AttnwhError(f"Parquet cannot hold a column ({first_line(error)}). Cast it to VARCHAR.") from None
    with writer:
        for batch in stream.batches:
            writer.write_batch(batch.rename_columns(names))


def distinct(names: list[str]) -> list[str]:
    """Number the repeats, as DuckDB does: head, head_1."""
    taken: list[str] = []
    for name in names:
        candidates = (f"{name}_{n}" if n else name for n in range(2 * len(names)))
        taken.append(next(c for c in candidates if c not in taken and (c == name or c not in names)))
    return taken


def _mapped(stream: Stream, expression: str) -> Iterator[pa.ChunkedArray]:
    """An SQL expression over each batch, whose columns are c0, c1 and so on."""
    restored = ", ".join(
        f"c{n}::{kind} AS c{n}" if kind in ("JSON", "HUGEINT") else f"c{n}" for n, kind in enumerate(stream.types)
    )
    with catalog.connect() as con, explained(con):
        for batch in stream.batches:
            if batch.num_rows:
                rows = pa.Table.from_batches([batch]).rename_columns([f"c{n}" for n in range(batch.num_columns)])
                yield con.from_arrow(rows).project(restored).project(expression).to_arrow_table().column(0)
