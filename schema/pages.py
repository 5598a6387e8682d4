"""The Parquet files of `attention`, put together from pages.

Four of its five columns are keys, which are the same for every head of a shard. A general writer would encode them
again for each head; here they are encoded once. The numbers of the fields are those of Apache's parquet.thrift.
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
SHIFTS = np.array([[0], [8], [16], [24]], np.uint32)
TYPES = {"INTEGER": 1, "FLOAT": 4}
PLAIN, RLE, BYTE_STREAM_SPLIT, ZSTD = 0, 3, 9, 6
# Weights seldom repeat, but their bytes are skewed. So zstd is to hurry its search for repeats, as at a negative
# level, and yet keep the Huffman coding that it would then turn off.
LEVEL, HASH_LOG, MIN_MATCH, LITERAL_COMPRESSION = 100, 102, 105, 1002  # as zstd.h numbers them
SKEWED = {LEVEL: -32, HASH_LOG: 6, MIN_MATCH: 7, LITERAL_COMPRESSION: 1}


class Page(NamedTuple):
    """One column of one row group."""

    stored: bytes
    rows: int
    size: int  # if it were not compressed
    encoding: int
    statistics: dict[int, Any]


class Long(int):
    """Thrift's i64. Any other integer is an i32."""


def of_keys(keys: NDArray[np.int32]) -> Page:
    bounds = {3: Long(0), 5: keys.max().tobytes(), 6: keys.min().tobytes()}  # by which a query skips the group
    return _page(zstd.compress(keys.data, 1), len(keys), PLAIN, bounds)


@lru_cache(maxsize=512)
def of_one_key(key: int, rows: int) -> Page:
    return of_keys(np.full(rows, key, np.int32))


def of_weights(weights: NDArray[np.float32]) -> Page:
    """The first bytes of all the floats come first, then the second, and so on."""
    planes = np.empty((4, len(weights)), np.uint8)
    np.right_shift(weights.view(np.uint32), SHIFTS, out=planes, casting="unsafe")
    return _page(zstd.compress(planes.ravel().data, options=SKEWED), len(weights), BYTE_STREAM_SPLIT, {3: Long(0)})


def write(file: IO[bytes], table: Table, groups: Iterable[Sequence[Page]]) -> int:
    """Write a table whose columns are all required, from each row group's pages. Returns its number of rows."""
    at, rows, described = file.write(MAGIC), 0, []
    for pages in groups:
        columns = []
        for column, page in zip(table.columns, pages, strict=True):
            kind = {1: TYPES[column.type], 2: [page.encoding], 3: [column.name.encode()], 4: ZSTD}
            place = {5: Long(page.rows), 6: Long(page.size), 7: Long(len(page.stored)), 9: Long(at)}
            columns.append({2: Long(0), 3: kind | place | {12: page.statistics}})
            at += file.write(page.stored)
        described.append({1: columns, 2: Long(sum(page.size for page in pages)), 3: Long(pages[0].rows)})
        rows += pages[0].rows
    fields = [{1: TYPES[column.type], 3: 0, 4: column.name.encode()} for column in table.columns]
    schema, orders = [{4: b"schema", 5: len(fields)}, *fields], [{1: dict[int, Any]()}] * len(fields)
    footer = _thrift({1: 2, 2: schema, 3: Long(rows), 4: described, 6: b"attnwh", 7: orders})
    file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)
    return rows


def groups_of(values: NDArray[Any]) -> list[NDArray[Any]]:
    return [values[start : start + ROW_GROUP] for start in range(0, len(values), ROW_GROUP)]


def _page(compressed: bytes, rows: int, encoding: int, statistics: dict[int, Any]) -> Page:
    header = _thrift({1: 0, 2: 4 * rows, 3: len(compressed), 5: {1: rows, 2: encoding, 3: RLE, 4: RLE}})
    return Page(header + compressed, rows, len(header) + 4 * rows, encoding, statistics)


KINDS = {int: 5, Long: 6, bytes: 8, list: 9, dict: 12}


def _thrift(value: Any) -> bytes:
    """Thrift's compact form of a struct, given as a dictionary by field number, or of one of its values."""
    if isinstance(value, int):
        return _varint(2 * value)
    if isinstance(value, bytes):
        return _varint(len(value)) + value
    if isinstance(value, list):
        size = bytes([min(len(value), 15) << 4 | KINDS[type(value[0])]]) + _varint(len(value)) * (len(value) >= 15)
        return size + b"".join(map(_thrift, value))
    fields = zip([0, *value], value.items(), strict=False)
    return b"".join([b"%c%b" % (n - last << 4 | KINDS[type(own)], _thrift(own)) for last, (n, own) in fields]) + b"\0"


@lru_cache(maxsize=1024)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
