"""A user's CTE does not change what attnwh's macros and views read, whatever it is called."""

import re

import pytest
from helpers import tuples, value
from polars.testing import assert_frame_equal

from attnwh import AttnwhError
from attnwh.queries.library import entries

RELATIONS = [name for name, entry in entries().items() if entry.kind != "macro"]


def shadowed(query, but):
    """The query after a useless CTE for each relation's name, except for those in the text `but`."""
    ctes = ", ".join(f"{name} AS (SELECT 1 AS useless)" for name in RELATIONS if f"'{name}'" not in but)
    return f"WITH {ctes} {query}"


@pytest.mark.parametrize("name", [name for name, entry in entries().items() if entry.kind == "macro" and entry.example])
def test_no_macro_reads_a_callers_cte(exemplary, name):
    call = entries()[name].example
    count = f"SELECT count(*) FROM {call}"
    assert value(exemplary, shadowed(count, but=call)) == value(exemplary, count)


def test_nor_does_a_view(shared):
    for view in ("head_stats", "special_attention", "layer_means", "head_patching"):
        count = f"SELECT count(*) FROM main.{view}"
        assert value(shared, shadowed(count, but="")) == value(shared, count)


def test_a_cte_with_the_same_columns_changes_nothing(shared):
    query = "FROM attention_budget('bert', 0.9) ORDER BY layer, head"
    own = "WITH attention AS (FROM main.attention WHERE weight < 0.1)"
    assert_frame_equal(shared.sql(f"{own} {query}").pl(), shared.sql(query).pl())


def test_a_cte_is_read_where_the_call_names_it(shared):
    own = "WITH head_sequences AS (FROM main.head_sequences WHERE seq < 20)"
    query = f"{own} SELECT DISTINCT n FROM compare_runs('bert', 'tuned', 'entropy'{{}})"
    assert tuples(shared, query.format("")) == [(50,)]
    assert tuples(shared, query.format(", relation := 'head_sequences'")) == [(20,)]
    whole = f"{own} SELECT max(sequences) FROM head_means('main.{{}}', 'entropy')"
    for name in ("head_sequences", "focus"):
        assert value(shared, whole.format(name).replace("WITH", "WITH focus AS (SELECT 1),")) == 60
    assert value(shared, f"{own} SELECT max(sequences) FROM head_means('head_sequences', 'entropy')") == 20


@pytest.mark.parametrize(
    "call",
    [
        "clustered_means('{}', ['run', 'layer', 'head'], ['entropy'])",
        "head_means('{}', 'entropy')",
        "compare_runs('bert', 'tuned', 'entropy', relation := '{}')",
        "compare_groups('bert', 'label', 'expository', 'conversational', 'entropy', relation := '{}')",
    ],
)
def test_a_callers_relation_may_be_named_like_a_cte_of_the_macro(shared, call):
    def answer(name):
        return rounded(shared.sql(f"WITH {name} AS (FROM head_sequences WHERE seq % 2 = 0) FROM {call.format(name)}"))

    def rounded(result):
        return {
            tuple(round(cell, 6) if isinstance(cell, float) else cell for cell in row) for row in result.pl().rows()
        }

    macro = call.partition("(")[0]
    names = re.findall(r"(?m)^(?:WITH )?(\w+) AS .*\($", entries()[macro].sql)
    expected = answer("mine")
    assert names
    assert expected
    for name in {*names[:3], "given", "measured", "measures"}:
        assert answer(name) == expected, name


def test_a_comparison_of_a_filtered_cte_takes_a_limit(shared):
    """DuckDB fails here if the macro reads the CTE in two places."""
    own = "WITH mine AS (FROM head_sequences WHERE seq < 40)"
    assert (
        len(shared.sql(f"{own} FROM compare_runs('bert', 'tuned', 'entropy', relation := 'mine') ORDER BY p LIMIT 5"))
        == 5
    )


@pytest.mark.parametrize(
    "made", ["TABLE Sequences AS FROM sequences LIMIT 2", "VIEW words AS SELECT 1", "MACRO student_critical(df) AS 2"]
)
def test_nothing_temporary_takes_one_of_attnwhs_names(shared, made):
    query = "SELECT sequences, ci_low FROM special_attention WHERE run = 'bert' ORDER BY layer, head, special LIMIT 1"
    before = tuples(shared, query)
    with pytest.raises(AttnwhError, match="Use another name"):
        shared.sql(f"CREATE TEMP {made}")
    assert tuples(shared, query) == [pytest.approx(before[0])]
