"""A small Parquet writer for `attention`, which assembles each file from pages that are already encoded.

Four of the table's five columns are keys, and they are the same for every head of a shard. A general writer would
encode them again for each head. Here they are encoded once, and their pages are reused.

Parquet's metadata is written in Thrift. A struct is a dictionary here, keyed by the field numbers of Apache's
parquet.thrift, which the comments name.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from attnwh.schema.table import Table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROW_GROUP = 1 << 17
MAGIC = b"PAR1"
BYTE_SHIFTS = np.array([[0], [8], [16], [24]], np.uint32)
TYPES = {"INTEGER": 1, "FLOAT": 4}  # Parquet's physical types
PLAIN, RLE, BYTE_STREAM_SPLIT, ZSTD = 0, 3, 9, 6  # three of its encodings, and a codec
# Weights seldom repeat, but some byte values are much commoner than others. So zstd gets a negative level, at which
# it hardly searches for repeats, and is told to keep the Huffman coding that such a level would turn off.
LEVEL, HASH_LOG, MIN_MATCH, LITERAL_COMPRESSION = 100, 102, 105, 1002  # as zstd.h numbers them
WEIGHT_COMPRESSION = {LEVEL: -32, HASH_LOG: 6, MIN_MATCH: 7, LITERAL_COMPRESSION: 1}


class Page(NamedTuple):
    """One column of one row group, encoded."""

    stored: bytes  # the header and the compressed values
    rows: int
    size: int  # in bytes, before compression
    encoding: int
    bounds: tuple[bytes, bytes] | None  # the lowest and the highest value


class Long(int):
    """Marks an integer as Thrift's i64. A plain int is written as an i32."""


class Struct(bytes):
    """A struct that is encoded already."""


def of_keys(keys: NDArray[np.int32]) -> Page:
    """Encode a key column, with the statistics that let a query skip its row group."""
    bounds = keys.min().tobytes(), keys.max().tobytes()
    return _page(zstd.compress(keys.data, 1), len(keys), PLAIN, bounds)


@lru_cache(maxsize=512)
def of_one_key(key: int, rows: int) -> Page:
    """Encode a key column that has the same value in every row."""
    return of_keys(np.full(rows, key, np.int32))


def of_weights(weights: NDArray[np.float32]) -> Page:
    """Encode floats as BYTE_STREAM_SPLIT: the first byte of every float, then the second of every float, and so on."""
    planes = np.empty((4, len(weights)), np.uint8)
    np.right_shift(weights.view(np.uint32), BYTE_SHIFTS, out=planes, casting="unsafe")
    return _page(zstd.compress(planes.ravel().data, options=WEIGHT_COMPRESSION), len(weights), BYTE_STREAM_SPLIT, None)


def write(file: IO[bytes], table: Table, groups: Iterable[Sequence[Page]]) -> int:
    """Write a file from each row group's pages, and return its number of rows. No column may hold NULL."""
    offset, rows, row_groups = file.write(MAGIC), 0, []
    for pages in groups:
        chunks = []
        for column, page in zip(table.columns, pages, strict=True):
            template = _chunk_template(column.name, column.type, page.encoding, page.rows, page.bounds)
            chunks.append(Struct(_fill(template, page.size, len(page.stored), offset)))
            offset += file.write(page.stored)
        size = sum(page.size for page in pages)
        row_groups.append({1: chunks, 2: Long(size), 3: Long(pages[0].rows)})  # columns, total_byte_size, num_rows
        rows += pages[0].rows
    # SchemaElement: type, repetition_type (REQUIRED) and name. The root has a name and num_children.
    fields = [{1: TYPES[column.type], 3: 0, 4: column.name.encode()} for column in table.columns]
    schema = [{4: b"schema", 5: len(fields)}, *fields]
    orders = [{1: dict[int, Any]()}] * len(fields)  # TYPE_ORDER, without which readers ignore the statistics
    # FileMetaData: version, schema, num_rows, row_groups, created_by, column_orders
    footer = _thrift({1: 2, 2: schema, 3: Long(rows), 4: row_groups, 6: b"attnwh", 7: orders})
    file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)
    return rows


def groups_of(values: NDArray[Any]) -> list[NDArray[Any]]:
    """Split a column into row groups."""
    return [values[start : start + ROW_GROUP] for start in range(0, len(values), ROW_GROUP)]


def _page(compressed: bytes, rows: int, encoding: int, bounds: tuple[bytes, bytes] | None) -> Page:
    header = _fill(_header_template(rows, encoding), len(compressed))
    return Page(header + compressed, rows, len(header) + 4 * rows, encoding, bounds)


# Thrift is encoded in Python, which holds up the thread that runs the model. So the structs that recur for every head
# are encoded once, as templates with holes for the numbers that differ.
HOLE = 1 << 61


@lru_cache(maxsize=512)
def _header_template(rows: int, encoding: int) -> bytes:
    data_header = {1: rows, 2: encoding, 3: RLE, 4: RLE}  # num_values, and the encodings of the values and the levels
    # PageHeader: type (DATA_PAGE), uncompressed_page_size, compressed_page_size, data_page_header
    return _template({1: 0, 2: 4 * rows, 3: HOLE, 5: data_header})


@lru_cache(maxsize=4096)
def _chunk_template(name: str, type: str, encoding: int, rows: int, bounds: tuple[bytes, bytes] | None) -> bytes:
    statistics: dict[int, Any] = {3: Long(0)}  # null_count
    if bounds:
        statistics |= {5: bounds[1], 6: bounds[0]}  # max_value, min_value
    metadata = {
        1: TYPES[type],
        2: [encoding],
        3: [name.encode()],  # path_in_schema
        4: ZSTD,
        5: Long(rows),
        6: Long(HOLE),  # total_uncompressed_size
        7: Long(HOLE),  # total_compressed_size
        9: Long(HOLE),  # data_page_offset
        12: statistics,
    }
    return _template({2: Long(0), 3: metadata})  # ColumnChunk: file_offset, meta_data


def _template(struct: dict[int, Any]) -> bytes:
    return _thrift(struct).replace(b"%", b"%%").replace(_thrift(HOLE), b"%b")


def _fill(template: bytes, *numbers: int) -> bytes:
    return template % tuple([_varint(2 * number) for number in numbers])  # zigzag encoding


THRIFT_TYPES = {Struct: 12, int: 5, Long: 6, bytes: 8, list: 9, dict: 12}


def _thrift(value: Any) -> bytes:
    """Encode a value in Thrift's compact protocol. Integers must not be negative, and lists must not be empty."""
    if isinstance(value, Struct):
        return value
    if isinstance(value, int):
        return _varint(2 * value)  # zigzag encoding
    if isinstance(value, bytes):
        return _varint(len(value)) + value
    if isinstance(value, list):
        header = bytes([min(len(value), 15) << 4 | THRIFT_TYPES[type(value[0])]])
        if len(value) >= 15:  # the length does not fit into the header's four bits
            header += _varint(len(value))
        return header + b"".join(map(_thrift, value))
    encoded, previous = [], 0
    for number, field in value.items():  # a field's header is the step from the previous number, and its type
        encoded.append(b"%c%b" % ((number - previous) << 4 | THRIFT_TYPES[type(field)], _thrift(field)))
        previous = number
    return b"".join(encoded) + b"\0"


@lru_cache(maxsize=1024)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
