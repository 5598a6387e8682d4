"""The files that are put together from pages, as three other programs read them."""

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from attnwh.schema.parquet import pages
from attnwh.schema.tables import ATTENTION


@pytest.mark.parametrize("sizes", [[1], [14, 15, 16], [7] * 14, [3] * 15, [2] * 200, [pages.ROW_GROUP, 12_345]])
def test_every_reader_gets_the_rows_back_bit_for_bit(sizes):
    chance, rows = np.random.default_rng(0), sum(sizes)
    keys = [np.repeat(np.arange(len(sizes)), sizes), *chance.integers(-(2**31), 2**31, (3, rows))]
    weights = np.float32(chance.normal(size=rows) * (chance.random(rows) < 0.5))
    columns = dict(zip(ATTENTION.schema.names, [*(key.astype(np.int32) for key in keys), weights], strict=True))
    groups = list(zip(*(np.split(column, np.cumsum(sizes)[:-1]) for column in columns.values()), strict=True))
    with open("a.parquet", "wb") as file:  # noqa: PTH123
        encoded = ([*map(pages.of_keys, own), pages.of_weights(last)] for *own, last in groups)
        assert pages.write(file, ATTENTION, encoded) == rows
    for found in (pq.read_table("a.parquet"), pl.read_parquet("a.parquet"), duckdb.sql("FROM 'a.parquet'").pl()):
        assert all(found[name].to_numpy().tobytes() == column.tobytes() for name, column in columns.items())
    file = pq.ParquetFile("a.parquet")
    assert file.schema_arrow == ATTENTION.schema
    for number, group in enumerate(groups):  # a wrong bound would have a query skip rows
        bounds = [file.metadata.row_group(number).column(at).statistics for at in range(4)]
        assert [(own.min, own.max) for own in bounds] == [(key.min(), key.max()) for key in group[:4]]
    last = len(sizes) - 1
    assert duckdb.sql(f"SELECT count(*) FROM 'a.parquet' WHERE head = {last}").fetchall() == [(sizes[-1],)]
