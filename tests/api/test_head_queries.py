"""A SELECT wherever heads are named."""

import json
from pathlib import Path

import pytest
from helpers import tuples, value
from paired_runs import ROWS, PairedRuns

import attnwh
from attnwh import AttnwhError

TWO = "FROM heads WHERE name IN ('1-2', '3-1') AND code != 'L0H0'"  # which has rows for both runs


@pytest.fixture(scope="module")
def paired(tiny, tmp_path_factory):
    with attnwh.open(tmp_path_factory.mktemp("queries") / "warehouse.duckdb") as warehouse:
        PairedRuns(warehouse, tiny("gpt2"), no_attention=False)
        yield warehouse


def recorded(warehouse, analysis, option):
    query = "SELECT settings FROM analyses WHERE starts_with(analysis, ?) ORDER BY created DESC"
    return {json.loads(settings)[option] for (settings,) in tuples(warehouse, query, [analysis])}


@pytest.mark.parametrize("option", ["heads", "keep"])
def test_ablate_records_the_heads_of_its_own_run(paired, option):
    paired.ablate("clean", **{option: TWO})
    assert "1-2,3-1" in recorded(paired, "ablation", option)


def test_a_row_without_a_head_is_an_mlp(paired):
    query = "select * from (values (2, null), (1, 3)) as t(Layer, Head)"
    paired.patch("clean", "corrupt", heads=query)
    assert sorted(tuples(paired, "SELECT patched FROM patchings")) == [("1-3",), ("mlp 2",)]
    paired.circuit("clean", "corrupt", senders="FROM patchings", receivers=TWO, steps=0)
    assert set(tuples(paired, "SELECT sender, receiver FROM connections")) == {("1-3", "3-1"), ("mlp 2", "3-1")}
    with pytest.raises(AttnwhError, match="add head IS NOT NULL"):
        paired.ablate("clean", heads=query)


def test_ingest_similarity_and_show(paired):
    paired.ingest(like="clean", corpus=ROWS, run="few", heads=TWO, mask="SELECT 2 AS layer, 2 AS head")
    assert tuples(paired, "SELECT name FROM heads WHERE run = 'few' ORDER BY name") == [("1-2",), ("3-1",)]
    assert value(paired, "SELECT settings ->> 'mask' FROM runs WHERE run = 'few'") == "2-2"
    paired.analyze.similarity("clean", heads="FROM heads WHERE layer = 1")
    assert recorded(paired, "similarity", "heads") == {"1-1,1-2,1-3,1-4"}
    by_name, by_query = (
        str(paired.show("clean", seq=0, head=head)) for head in ("2-3", "FROM heads WHERE name = '2-3'")
    )
    assert by_query == by_name


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT layer, head FROM heads", "gives 1-. . times"),
        ("FROM heads WHERE run = 'corrupt'", "gives no heads for run 'clean'"),
        ("SELECT name FROM heads", "one column named layer and one named head. It gives name"),
        ("SELECT NULL AS layer, 1 AS head", "names no head"),
        ("SELECT 1.5 AS layer, 1 AS head", "names no head"),
        ("SELECT 9 AS layer, 1 AS head", "the model has heads 1-1 to 3-4"),
        ("SELECT 2 AS layer, NULL AS head, 'mixer 2' AS component", "mixer 2"),
        ("FROM nowhere", "nowhere"),
    ],
)
def test_refusals(paired, query, message):
    with pytest.raises(AttnwhError, match=message):
        paired.ablate("clean", heads=query)


def test_other_options_of_ingest_may_start_like_a_query(warehouse, tiny):
    Path("from pruning.txt").write_text('{"removed": ["2-2"]}')
    options = {"keep": "from here", "mask": "from pruning.txt", "annotator": "none"}
    warehouse.ingest(tiny("bert"), corpus=["Go from here."], **options)
    assert value(warehouse, "SELECT count(*) FROM words WHERE form = 'from here'") == 1
    assert value(warehouse, "SELECT settings ->> 'mask' FROM runs") == "2-2"
