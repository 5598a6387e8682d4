"""A file is what its ending says, and what an output leaves out is said."""

import csv
import json
from pathlib import Path

import pytest

from attnwh import AttnwhError

QUERY = "SELECT 'a' || chr(9) || 'b, c' AS x, 1.5::DOUBLE AS y UNION ALL SELECT 'd', 'nan'::DOUBLE"


def test_a_query_is_written_as_its_files_ending_says(shared):
    shared.write(QUERY, "x.TSV")
    with Path("x.TSV").open(newline="") as file:
        assert list(csv.reader(file, delimiter="\t")) == [["x", "y"], ["a\tb, c", "1.5"], ["d", "nan"]]
    shared.write(QUERY, "x.jsonl")
    assert list(map(json.loads, Path("x.jsonl").read_text().splitlines())) == [
        {"x": "a\tb, c", "y": 1.5},
        {"x": "d", "y": None},
    ]
    for name, format in (("x.txt", None), ("x.v2", None), ("x.xlsx", "table")):
        shared.write("SELECT 1 AS x", name, format)
        assert Path(name).read_text() == "x\n-\n1\n"


@pytest.mark.parametrize("name", ["x.xlsx", "x.png", "x.csv.gz", "x.pdf", "x.duckdb"])
def test_an_ending_that_would_lie_is_refused(shared, name):
    for write in (
        lambda: shared.write(QUERY, name),
        lambda: shared.show("bert", 0, output=name),
        lambda: shared.report(output=name),
    ):
        with pytest.raises(AttnwhError, match="would not be a"):
            write()
    assert not Path(name).exists()


def test_an_export_names_the_users_own_views(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=1, no_attention=True)
    warehouse.sql("CREATE VIEW mine AS FROM runs")
    warehouse.sql("CREATE MACRO twice(x) AS 2 * x")
    assert "Left out, as your own: mine, twice." in str(warehouse.export("out"))
    assert "Left out" not in str(warehouse.export("mine.csv", relation="mine"))


def test_a_picture_says_which_word_it_lacks(shared):
    only = shared.sql(
        "SELECT min(form) AS f FROM word_frequency WHERE run != 'pairs' GROUP BY form HAVING NOT bool_or(run = 'tuned')"
    ).rows()[0]["f"]
    shared.plot("words", form=["the", "zzz", only], run=["bert", "gpt2", "tuned"], output="x.svg")
    assert "No data for the word 'zzz' in bert, gpt2, tuned" in Path("x.svg").read_text()
    assert f"No data for the word {only!r} in tuned" in Path("x.svg").read_text()
    with pytest.raises(AttnwhError, match="No data for the word 'zzz'"):
        shared.plot("words", form="zzz")
