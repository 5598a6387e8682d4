"""`ingest --measure`, and its numbers as a metric like any other."""

from collections import Counter
from pathlib import Path

import pytest
import reference
from helpers import assert_rows, tuples, value
from scipy import stats

import attnwh
from attnwh import AttnwhError
from attnwh.ingest import own_measures, sizes
from attnwh.ingest.corpus.reading import DEMO

MEASURE = """-- The largest weight on a noun; and the weight on the period, over what the layer's heads give it.
WITH heads AS (
    SELECT layer, head, seq, max(weight) FILTER (dst_upos = 'NOUN') AS noun, sum(weight) FILTER (dst_form = '.') AS dot
    FROM edges GROUP BY ALL
)
SELECT layer, head, seq, noun, dot / avg(dot) OVER (PARTITION BY layer, seq) AS Period FROM heads;
"""
SUM = "SELECT layer, head, seq, {} FROM edges GROUP BY layer, head, seq"


@pytest.fixture(scope="module")
def measured(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("measured")
    (folder / "m.sql").write_text(MEASURE.replace("\n", "\r\n"), encoding="utf-16")
    with attnwh.open(folder / "warehouse.duckdb") as warehouse, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "SHARD_RECORDS", 15)
        warehouse.ingest(tiny("bert"), limit=40, measure=folder / "m.sql", no_attention=True)
        warehouse.ingest(tiny("gpt2"), limit=40, measure=MEASURE, top_k=1)
        warehouse.ingest(tiny("bert", seed=1), limit=40, measure=MEASURE, no_attention=True, run="tuned")
        warehouse.ingest(tiny("bert"), limit=3, run="plain")
        warehouse.ingest(tiny("bert"), limit=3, run="edited", measure=SUM.format("min(weight) AS noun"), heads="1-1")
        yield warehouse


@pytest.fixture(scope="module")
def expected(tiny):
    """{run: {(layer, head, seq, measure): (doc, value)}}"""
    models = {"bert": tiny("bert"), "gpt2": tiny("gpt2"), "tuned": tiny("bert", seed=1)}
    found = {run: {} for run in models}
    for run, rows in found.items():
        for layer, head, matrices in reference.heads(reference.sentences(models[run], DEMO, limit=40)):
            for s, a in matrices:
                nouns, dots = ([j for j, x in enumerate(xs) if x == y] for xs, y in ((s.upos, "NOUN"), (s.forms, ".")))
                rows[layer, head, s.seq, "noun"] = s.doc, a[:, nouns].max() if nouns else None
                share = a[:, dots].sum() / s.a[layer - 1][:, :, dots].sum((1, 2)).mean() if dots else None
                rows[layer, head, s.seq, "Period"] = s.doc, share
    return found


@pytest.mark.parametrize("run", ["bert", "gpt2"])
def test_a_measure_sees_every_exact_weight_whatever_is_stored(measured, expected, run):
    query = f"SELECT layer, head, seq, measure, value FROM own_measures WHERE run = '{run}'"
    assert_rows(measured, query, {key: [found] for key, (_, found) in expected[run].items()}, 4, 5e-6)
    assert value(measured, "SELECT count(*) FROM attention WHERE run = 'bert'") == 0


def test_a_measure_is_a_metric_by_its_name(measured, expected):
    def nouns(run, layer, head):
        return [row for (*at, _, name), row in expected[run].items() if (*at, name) == (layer, head, "noun") and row[1]]

    heads = {key[:2] for key in expected["bert"]}
    means = {(run, *head): reference.clustered(nouns(run, *head)) for run in expected for head in heads}
    for relation in ("own_measures", "head_sequences"):
        assert_rows(
            measured,
            f"SELECT run, layer, head, mean, stderr FROM head_means('{relation}', 'noun') WHERE run != 'edited'",
            means,
            3,
        )
    query = "SELECT run, layer, head, value FROM head_metrics WHERE metric = 'noun' AND run != 'edited'"
    assert_rows(measured, query, {key: figures[:1] for key, figures in means.items()}, 3)
    paired = {}
    for head in heads:
        pairs = zip(nouns("bert", *head), nouns("tuned", *head), strict=True)
        diff, stderr = reference.clustered(differences := [(doc, b - a) for (doc, a), (_, b) in pairs])
        df = len(differences) ** 2 / sum(size**2 for size in Counter(doc for doc, _ in differences).values()) - 1
        paired[head] = diff, stderr, 2 * stats.t.sf(abs(diff / stderr), df)
    assert_rows(measured, "SELECT layer, head, diff, stderr, p FROM compare_runs('bert', 'tuned', 'noun')", paired, 2)
    for call, message in {
        "compare_runs('bert', 'plain', 'noun')": "nor has run plain such a --measure",
        "compare_runs('bert', 'plain', 'noun', relation := 'own_measures')": "Give a relation with rows of both",
        "compare_runs('bert', 'edited', 'noun')": "from different --measure queries",
        "head_means('own_measures', 'nuon')": "no column nuon",
        "head_means('focus', 'noun')": "focus has no column noun",
        "head_means('own_measures', 'value')": "several measures",
    }.items():
        with pytest.raises(AttnwhError, match=message):
            measured.sql(f"FROM {call}")


def test_the_query_is_part_of_the_run(measured, tiny):
    assert not measured.ingest(tiny("bert"), limit=40, measure=MEASURE, no_attention=True).written
    with pytest.raises(AttnwhError, match="exists with another --measure"):
        measured.ingest(tiny("bert"), limit=40, measure=MEASURE.replace("max", "min"), no_attention=True)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (SUM.format("sum(wieght) AS x"), "wieght.*It can read edges"),
        ("SELEC 1", "syntax error"),
        ("", "one SELECT"),
        (SUM.format("1 AS x") + "; COPY words TO 'stolen.csv'", "one SELECT"),
        ("SELECT layer, head, avg(weight) AS x FROM attention GROUP BY ALL", "no column seq"),
        ("SELECT DISTINCT layer, head, seq FROM attention", "no number"),
        (SUM.format("max(dst_form) AS x"), "x is VARCHAR"),
        (SUM.format("sum(weight)"), "needs a plain name"),
        (SUM.format("sum(weight) AS entropy"), "attnwh's own"),
        (SUM.format("sum(weight) AS importance"), "attnwh's own"),
        (SUM.format("1 AS x, 2 AS X"), "two columns named x"),
        ("SELECT layer, head, seq, weight AS x FROM attention", "25 rows for layer 1, head 1, seq 0"),
        ("SELECT DISTINCT layer - 1 AS layer, head, seq, 1 AS x FROM attention", "layer 0.*does not have"),
        (SUM.format("max(weight) - (SELECT avg(weight) FROM attention) AS x"), "depend on the other sequences"),
        (SUM.format("max(weight) AS x") + " ORDER BY seq DESC, head LIMIT 6 OFFSET 1", "depend on the other sequences"),
        (
            "SELECT layer, head, seq, 1 AS x FROM edges WHERE src_upos = 'NOUN' GROUP BY layer, head, seq, src",
            "2 rows",
        ),
        ("SELECT layer, head, seq, src, 1 AS x FROM edges WHERE src_form = 'not'", "rows by src"),
        (SUM.format("lead(max(weight)) OVER (PARTITION BY layer, head ORDER BY seq) AS x"), "depend on the other"),
        (SUM.format("random() AS x"), "on chance"),
    ],
)
def test_a_faulty_measure_is_refused_before_the_model_is_loaded(warehouse, query, message):
    Path("m.sql").write_text(query)
    with pytest.raises(AttnwhError, match=f"(?s)--measure.*{message}"):
        warehouse.ingest("no/such-model", measure="m.sql")
    assert sorted(path.name for path in Path().iterdir()) == ["m.sql"]


def test_a_fault_that_only_real_words_show_stores_nothing(warehouse, tiny):
    mixing = (
        "SELECT layer, head, seq, count(*) OVER () AS x FROM edges WHERE dst_form = 'the' GROUP BY layer, head, seq"
    )
    assert own_measures.read([mixing], "a")
    with pytest.raises(AttnwhError, match="depend on the other sequences"):
        warehouse.ingest(tiny("bert"), limit=5, measure=mixing)
    assert tuples(warehouse, "FROM runs") == []
