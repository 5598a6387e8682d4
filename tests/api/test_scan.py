"""`scan` gives the rows that Polars gives in memory, and reads only the files and columns that it needs."""

import operator
from pathlib import Path

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import attnwh

AWKWARD = """
    CREATE TABLE awkward AS
    SELECT
        range::INTEGER AS id,
        [-3, -2, -1, 0, 1, 2, 3, NULL, 2147483647][range % 9 + 1]::INTEGER AS layer,
        [0, 1, 2, NULL, 9007199254740993, 18446744073709551615, 3][range % 7 + 1]::UBIGINT AS big,
        ['0.1', '0.3', '1', 'nan', NULL, '-0.0', 'inf', '1.5'][range % 8 + 1]::FLOAT AS weight,
        ['a', 'A', '1', '01', '', NULL, 'it''s', 'é', 'a' || chr(0), 'b', 'a '][range % 11 + 1] AS run,
        ['a', 'A', 'b', NULL, 'B'][range % 5 + 1] COLLATE NOCASE AS "any.case",
        ['1', '"a"', NULL, '{}'][range % 4 + 1]::JSON AS meta
    FROM range(200);
    CREATE VIEW lazy AS SELECT range AS n, if(n < 3, n, error('a late row')) AS early, error('a column') AS never
    FROM range(2000000)"""
COMPARISONS = st.sampled_from([operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
WHOLE = st.sampled_from([-2, -1, 0, 1, 2, 3, 2**31 - 1, 2**53, 2**53 + 1])
REAL = st.sampled_from([0.1, 0.3, 0.0, 1.0, 1.5, float("nan"), float("inf"), float(2**53)])
TEXT = st.sampled_from(["a", "A", "b", "1", "", "it's", "é", "a\0"])
LAYER, BIG, WEIGHT, RUN, ANY_CASE = map(pl.col, ["layer", "big", "weight", "run", "any.case"])


def conditions_on(columns, values):
    columns, lists = st.sampled_from(columns), st.lists(values | st.none(), max_size=3)
    closed = st.sampled_from(["both", "left", "right", "none"])
    return st.one_of(
        st.builds(lambda compare, column, value: compare(column, pl.lit(value)), COMPARISONS, columns, values),
        st.builds(lambda compare, column, value: compare(pl.lit(value), column), COMPARISONS, columns, values),
        st.builds(lambda column, value: column.ne_missing(pl.lit(value)), columns, values | st.none()),
        st.builds(lambda column, among, same: column.is_in(among, nulls_equal=same), columns, lists, st.booleans()),
        st.builds(
            lambda column, a, b, ends: column.is_between(pl.lit(a), pl.lit(b), ends), columns, values, values, closed
        ),
        st.builds(pl.Expr.is_null, columns),
    )


FILTERS = st.recursive(
    st.one_of(
        conditions_on([LAYER, BIG], WHOLE),
        conditions_on([LAYER % 2, LAYER // 2, LAYER & 1, LAYER.cast(pl.Int8, strict=False)], WHOLE),
        conditions_on([WEIGHT.cast(pl.Int64, strict=False), RUN.cast(pl.Int64, strict=False)], WHOLE),
        conditions_on([WEIGHT, WEIGHT.cast(pl.Float64), BIG.cast(pl.Float64), LAYER / 2], REAL),
        conditions_on([RUN, ANY_CASE, pl.col("meta"), LAYER.cast(pl.String)], TEXT),
    ),
    lambda inner: st.one_of(
        st.builds(operator.and_, inner, inner), st.builds(operator.or_, inner, inner), st.builds(operator.inv, inner)
    ),
    max_leaves=4,
)
PLANS = {
    "filter": lambda frame, condition: frame.filter(condition),
    "filter, head": lambda frame, condition: frame.filter(condition).head(7),
    "head, filter": lambda frame, condition: frame.head(30).filter(condition),
    "filter, columns": lambda frame, condition: frame.filter(condition).select("run", "id"),
    "filter, top": lambda frame, condition: frame.filter(condition).sort("id", descending=True).head(3),
    "filter, count": lambda frame, condition: frame.filter(condition).select(pl.len()),
}


@pytest.fixture(scope="module")
def scanned(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("scanned") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=8)
        opened.sql(AWKWARD)
        yield opened


@settings(max_examples=150)
@given(FILTERS, st.sampled_from(list(PLANS)))
@example(LAYER % 2 == 1, "filter")
@example(WEIGHT == 0.1, "filter")
@example(LAYER > 1.5, "filter")
@example(float(2**53) == BIG, "filter")
@example(ANY_CASE != "a", "filter")
@example(~LAYER.is_in([1, None]), "filter")
@example(LAYER.is_in([1, None], nulls_equal=True), "filter")
@example(~((LAYER == 1) & (WEIGHT > 0.2)), "filter")
@example((LAYER == 1) | (WEIGHT > 0.2), "filter")
@example(LAYER == 1, "head, filter")
@example(float("nan") > WEIGHT, "filter, top")
def test_a_scan_gives_what_polars_gives_in_memory(scanned, condition, plan):
    in_memory = scanned.sql("FROM awkward").pl().lazy()
    found = PLANS[plan](scanned.scan("awkward"), condition)
    assert_frame_equal(found.collect(), PLANS[plan](in_memory, condition).collect(), check_exact=True)


def test_odd_offsets_include_the_negative_ones(scanned):
    found = scanned.scan("edges").filter(pl.col("delta") % 2 == 1).select(pl.len()).collect().item()
    assert [{"n": found}] == scanned.sql("SELECT count(*) AS n FROM edges WHERE abs(delta) % 2 = 1").rows()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_one_frame_may_be_read_twice_in_a_query(scanned, engine):
    frame = scanned.scan("lazy").select("n")
    both = frame.filter(pl.col("n") < 1_500_000).join(frame.filter(pl.col("n") >= 500_000), on="n")
    assert both.select(pl.len()).collect(engine=engine).item() == 1_000_000


@pytest.mark.parametrize(
    "condition",
    [
        (RUN == "bert") & (LAYER == 2),
        RUN.is_in(["bert", "absent"]) & LAYER.is_in([1, 2]),
        (RUN != "other") & LAYER.is_between(1, 3, "left") & (pl.col("delta") % 2 == 1),
        ~RUN.is_in(["other"]) & ((LAYER == 1) | (pl.lit(3) > LAYER)) & (WEIGHT > 0.1),
    ],
)
def test_filters_on_run_and_layer_spare_the_other_files(two_runs, condition):
    frame, whole = two_runs
    assert_frame_equal(frame.filter(condition).collect(), whole.filter(condition), check_row_order=False)
    with pytest.raises(Exception, match=r"\.parquet"):
        frame.filter(RUN == "bert", LAYER % 3 == 2).collect()


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory, tiny):
    """A scan of `edges` in which the run `other` and layer 3 cannot be read, and its rows from before that."""
    with attnwh.open(tmp_path_factory.mktemp("two") / "warehouse.duckdb") as opened:
        for run in ("bert", "other"):
            opened.ingest(tiny("bert"), limit=2, run=run)
        whole, data = opened.sql("FROM edges").pl(), Path(f"{opened.path}.data")
        for path in [*data.glob("run=other/attention/*/*"), *data.glob("run=bert/attention/layer=3/*")]:
            path.write_bytes(bytes(path.stat().st_size))
        yield opened.scan("edges"), whole


def test_filters_on_head_and_seq_reach_the_query(scanned):
    """The view fails for any row but the chosen ones, unless the filter is applied below it."""
    scanned.sql(
        "CREATE VIEW one AS SELECT head, seq, if(head = 2 AND seq < 3, src, error('not chosen')) FROM attention"
    )
    found = scanned.scan("one").filter(pl.col("head") == 2, pl.col("seq").is_in([0, 2])).collect()
    assert found.select("head", "seq").unique().sort("seq").rows() == [(2, 0), (2, 2)]
    with pytest.raises(Exception, match="not chosen"):
        scanned.scan("one").filter(pl.col("head") == 2).collect()


def test_columns_and_head_reach_the_query(scanned):
    frame = scanned.scan("lazy")
    assert frame.select("early").head(3).collect()["early"].to_list() == [0, 1, 2]
    with pytest.raises(Exception, match="a late row"):
        frame.select("early").collect()
    with pytest.raises(Exception, match="a column"):
        frame.head(3).collect()
