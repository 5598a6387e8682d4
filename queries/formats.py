"""Writing a result as a table, CSV, TSV, JSON, Parquet or bare lines, batch by batch."""

import codecs
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, get_args

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import regex
from rich.cells import cell_len

from attnwh.queries import catalog
from attnwh.queries.library import identifier, literal
from attnwh.queries.session import Stream
from attnwh.support import AttnwhError, files, first_line, note, printable, printable_lines

Format = Literal["table", "csv", "tsv", "json", "jsonl", "parquet", "lines"]
ENDINGS: dict[str, Format] = {f".{name}": name for name in get_args(Format)}
ENDINGS |= {".txt": "table", ".tab": "tsv", ".ndjson": "jsonl", ".pq": "parquet"}
FLOATS = ("FLOAT", "DOUBLE")
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*\)")
NOT_FINITE = regex.compile(rb'"(?:[^"\\]++|\\.)*+"(*SKIP)(*FAIL)|NaN|-?Infinity')  # outside strings
FORMULA = r"^[\s\x00]*[-=+@＝＋－＠]"  # how a cell starts that a spreadsheet evaluates
FORMULA_NOTE = "A spreadsheet would take some of this text for formulas. To open it in one, add --spreadsheet."


def of_name(output: str | os.PathLike[str]) -> Format:
    remedy = "End -o in .csv, .tsv, .json, .jsonl, .parquet or .txt, or give --format."
    return ENDINGS.get(files.ending(output, ENDINGS, remedy), "table")


def write(stream: Stream, out: IO[bytes], format: Format, *, spreadsheet: bool = False) -> None:
    if spreadsheet and format not in ("csv", "tsv"):
        raise AttnwhError("--spreadsheet is for CSV. Add --format csv, or leave it out.")
    if format == "parquet":
        _parquet(stream, out)
    elif format in ("csv", "tsv"):
        if write_csv(stream, out, spreadsheet=spreadsheet, separator="," if format == "csv" else "\t"):
            note(FORMULA_NOTE)
    elif format == "json":
        _json(stream, out)
    elif format == "jsonl":
        out.writelines(line + b"\n" for lines in _objects(stream) for line in lines)
    elif format == "lines":
        _lines(stream, out)
    else:
        out.writelines(text.encode() for text in table(stream))


class Terminal(io.BytesIO):
    """Standard output where it is a terminal, which CSV and JSON may not command either."""

    def write(self, lines: Any) -> int:
        return sys.stdout.buffer.write(printable_lines(lines.decode()).encode())

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


def table(stream: Stream) -> Iterator[str]:
    """A result as aligned columns, with floats to six significant digits. Widths come from the first batch."""
    if stream.schema.names == ["explain_key", "explain_value"]:  # a drawing, not a table
        yield from (f"{printable(line)}\n" for plan in stream.table()[1].to_pylist() for line in plan.split("\n"))
        return
    numeric = [NUMBER.fullmatch(kind) is not None for kind in stream.types]
    header = [printable(name) for name in stream.schema.names]
    widths: list[int] = []

    def line(row: list[str]) -> str:
        padded = (
            " " * (width - cell_len(cell)) + cell if right else cell + " " * (width - cell_len(cell))
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        return "  ".join(padded).rstrip() + "\n"

    for batch in texts(stream):
        rows = [["NULL" if cell is None else printable(cell) for cell in row] for row in batch]
        if not widths:
            widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
            yield line(header) + line(["-" * width for width in widths])
        yield "".join(map(line, rows))
    if not widths:
        yield "  ".join(header) + "\n(no rows)\n"


def texts(stream: Stream) -> Iterator[list[tuple[str | None, ...]]]:
    """Each batch's rows as a person reads them."""
    cells = [f"printf('%.6g', c{n})" if kind in FLOATS else f"c{n}::VARCHAR" for n, kind in enumerate(stream.types)]
    return (select(", ".join(cells)).fetchall() for select in _batches(stream))


def write_csv(stream: Stream, out: IO[bytes], *, spreadsheet: bool = False, separator: str = ",") -> bool:
    """Write CSV, and say whether it has text that a spreadsheet would evaluate.

    NULL is an empty field, and empty text is `""`. For a spreadsheet, such text gets an apostrophe before it, all text
    is quoted, and the file has a byte order mark.
    """
    names = pa.record_batch([[name] for name in stream.schema.names], stream.schema.names)  # which may repeat
    header, risky = Stream(names.schema, ["VARCHAR"] * len(stream.types), iter([names])), False
    out.write(codecs.BOM_UTF8 * spreadsheet)
    for part in (header, stream):
        words = [f"c{n}" for n, kind in enumerate(part.types) if not NUMBER.fullmatch(kind)]
        cells = ", ".join(_inert(f"c{n}", kind) for n, kind in enumerate(part.types)) if spreadsheet else "*"
        quoted = f", FORCE_QUOTE ({', '.join(words)})" if spreadsheet and words else ""
        formulas = " OR ".join(f"regexp_matches({text}::VARCHAR, '(?s){FORMULA}.')" for text in words)
        for select in _batches(part):
            out.write(_copied(select(cells), f"FORMAT csv, HEADER false, DELIMITER '{separator}'{quoted}"))
            risky = risky or bool(formulas and not spreadsheet and len(select("*").filter(formulas).limit(1)))
    return risky


def _inert(column: str, kind: str) -> str:
    """SQL for a cell that a spreadsheet will not evaluate. Of the numbers, only -inf reads as a formula."""
    text = f"{column}::VARCHAR"
    risky = f"{text} = '-inf'" if NUMBER.fullmatch(kind) else f"regexp_matches({text}, '{FORMULA}|^[\\t\\r]')"
    return f"if({risky}, chr(39) || {text}, {text}) AS {column}"


def _lines(stream: Stream, out: IO[bytes]) -> None:
    """Write one column, with no header and no quotes. NULL is an empty line."""
    if len(stream.types) != 1:
        raise AttnwhError(f"--format lines writes one column, and this has {len(stream.types)}. Select one.")
    for select in _batches(stream):
        lines = [line or "" for (line,) in select("c0::VARCHAR").fetchall()]
        if any("\n" in line or "\r" in line for line in lines):
            raise AttnwhError("A value has a line break, and would become two lines. Use --format jsonl or csv.")
        out.writelines(f"{line}\n".encode() for line in lines)


def _json(stream: Stream, out: IO[bytes]) -> None:
    """Write one array of objects."""
    opening = b"["
    for lines in _objects(stream):
        out.write(opening + b",\n ".join(lines))
        opening = b",\n "
    out.write(b"[]\n" if opening == b"[" else b"]\n")


def _objects(stream: Stream) -> Iterator[list[bytes]]:
    """Each batch's rows as JSON. It has no NaN or infinity, so they become null."""
    for select in _batches(stream):
        named = select(", ".join(f"c{n} AS {identifier(name)}" for n, name in enumerate(distinct(stream.schema.names))))
        lines = _copied(named.project("*"), "FORMAT json").splitlines()
        yield [NOT_FINITE.sub(b"null", line) if b"NaN" in line or b"Infinity" in line else line for line in lines]


def _copied(rows: duckdb.DuckDBPyRelation, options: str) -> bytes:
    """What DuckDB's COPY writes. It takes a path, and our output may be a pipe or a buffer."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows")
        try:
            rows.query("rows", f"COPY rows TO {literal(str(path))} ({options})")
        except duckdb.Error as error:
            files.raise_if_full(error)
            raise
        return path.read_bytes()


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
    """Column names with the repeats numbered, as DuckDB does it: head, head_1."""
    taken: list[str] = []
    for name in names:
        candidates = (f"{name}_{n}" if n else name for n in range(2 * len(names)))
        taken.append(next(c for c in candidates if c not in taken and (c == name or c not in names)))
    return taken


def _batches(stream: Stream) -> Iterator[Callable[[str], duckdb.DuckDBPyRelation]]:
    """For each batch, what selects from its columns c0, c1 and so on, with the types that Arrow lacks restored."""
    restored = ", ".join(
        f"c{n}::{kind} AS c{n}" if kind in ("JSON", "HUGEINT") else f"c{n}" for n, kind in enumerate(stream.types)
    )

    def select(rows: pa.RecordBatch, columns: str) -> duckdb.DuckDBPyRelation:
        return con.from_arrow(rows.__arrow_c_stream__()).project(restored).project(columns)  # a table imports pandas

    with catalog.connect() as con:
        for batch in stream.batches:
            if batch.num_rows:
                yield partial(select, batch.rename_columns([f"c{n}" for n in range(batch.num_columns)]))
