"""The text formats of `attnwh sql`, against what DuckDB's own COPY writes."""

import io
from pathlib import Path

import duckdb
import pytest

from attnwh import AttnwhError
from attnwh.queries import formats
from attnwh.queries.session import Stream

# The columns of test_all_types() whose types a session refuses, because Arrow cannot hold them.
NOT_IN_ARROW = "bit, uhugeint, bignum, time_tz"
TEXTS = ["", None, " a ", "#a", "a,b", "a\tb", '"', 'a"b', "a\nb", "a\rb", "a\\b", "it's", "NaN", "é😂"]
QUERIES = {
    "every type": f"SELECT * EXCLUDE ({NOT_IN_ARROW}) FROM test_all_types()",
    "awkward text": 'SELECT text, text AS "a,""b", [text] AS list FROM texts',
    "several batches": "SELECT range AS n, range / 7 AS x FROM range(10000)",
}


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE texts AS SELECT unnest(?) AS text", [TEXTS])
        yield connection


def written(con, query, format):
    types = [str(column[1]) for column in con.execute(query).description]
    batches = con.to_arrow_reader(4500)
    formats.write(Stream(batches.schema, types, iter(batches)), out := io.BytesIO(), format)
    return out.getvalue()


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_csv_is_what_duckdb_writes(con, name, format, separator):
    con.execute(f"COPY ({QUERIES[name]}) TO 'expected' (FORMAT csv, DELIMITER '{separator}')")
    assert written(con, QUERIES[name], format) == Path("expected").read_bytes()


@pytest.mark.parametrize("name", ["awkward text", "several batches"])
def test_json_lines_are_what_duckdb_writes(con, name):
    con.execute(f"COPY ({QUERIES[name]}) TO 'expected' (FORMAT json)")
    assert written(con, QUERIES[name], "jsonl") == Path("expected").read_bytes()


def test_json_keeps_long_numbers_and_gives_every_column_its_own_key(con):
    query = "SELECT 170141183460469231731687303715884105727 AS x, 12345678901234567890.123456789 AS X, 1 / 0 AS x"
    expected = b'{"x":170141183460469231731687303715884105727,"X_1":12345678901234567890.123456789,"x_1_1":null}\n'
    assert written(con, query, "jsonl") == expected


def test_heads_are_written_from_0_in_the_rows_order(shared, tmp_path):
    query = "SELECT name, Head, layer FROM heads WHERE run = 'bert' AND name IN ('3-1', '1-4') ORDER BY layer DESC"
    shared.write(query, tmp_path / "heads.json", "heads")
    assert (tmp_path / "heads.json").read_text() == "[[2, 0], [0, 3]]\n"
    refused = {
        "FROM heads": "gives 1-1 twice",
        "FROM runs": "needs one column",
        "SELECT 0 AS layer, 1 AS head": "from 1",
    }
    for query, message in refused.items():
        with pytest.raises(AttnwhError, match=message):
            shared.write(query, tmp_path / "other.json", "heads")
    assert not (tmp_path / "other.json").exists()
