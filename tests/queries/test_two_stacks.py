"""The views on a decoder's triangle and on the rectangle of cross-attention, against plain loops."""

from collections import defaultdict

import numpy as np
import pytest
import reference
import seq2seq
from helpers import assert_rows, tuples, value
from reference import averaged, mean
from scipy.spatial.distance import jensenshannon

import attnwh
from attnwh import AttnwhError
from attnwh.queries.library import entries

COUNT, PREFIX = 12, "so:"
MEASURE = "SELECT layer, head, seq, sum(weight) FILTER (dst_real) AS on_words FROM edges GROUP BY ALL"


@pytest.fixture(scope="module")
def both(tmp_path_factory, translator):
    with attnwh.open(tmp_path_factory.mktemp("stacks") / "warehouse.duckdb") as warehouse:
        options = {"pair": True, "limit": COUNT, "feed": "words", "prefix": PREFIX, "precision": "float32"}
        for stack in ("cross", "decoder"):
            warehouse.ingest(translator("t5"), stack=stack, run=stack, measure=MEASURE, doc_column="none", **options)
        yield warehouse


@pytest.fixture(scope="module")
def plain(translator):
    found = {stack: seq2seq.sentences(translator("t5"), stack, COUNT, PREFIX) for stack in ("cross", "decoder")}
    for sentence in (sentence for own in found.values() for sentence in own):
        sentence.doc = sentence.seq
    return found


def columns(s):
    return range(s.n if s.causal else s.rows[0])


def by_head(corpus, formula, **how):
    with np.errstate(invalid="ignore"):
        return {(layer, head): averaged(own, formula, **how) for layer, head, own in reference.heads(corpus)}


def share_of(wanted):
    def share(s, a):
        own = [j for j in columns(s) if wanted(s, j)]
        return a[s.rows][:, own].sum(1).mean() if own else None

    return share


@pytest.mark.parametrize("run", ["cross", "decoder"])
def test_entropy_tokens_and_parts_of_speech(both, plain, run):
    def check(columns, view, where, formula, **how):
        query = f"SELECT layer, head, {columns} FROM {view} WHERE run = '{run}' AND {where}"
        assert_rows(both, query, by_head(plain[run], formula, **how), 2)

    entropy = lambda s, a: mean(map(reference.entropy, a[s.rows]))  # noqa: E731
    check("entropy, sequences, entropy_stderr, entropy_uniform", "head_stats", "true", entropy)
    check("sink, sequences, sink_stderr, sink_uniform", "head_types", "true", share_of(lambda s, j: s.specials[j]))
    usual = "attention, sequences, stderr, uniform"
    check(usual, "token_attention", "form = 'the'", share_of(lambda s, j: s.forms[j] == "the"), share=True)
    special = "prefix" if run == "cross" else "bos"
    check(
        usual,
        "special_attention",
        f"special = '{special}'",
        share_of(lambda s, j: s.specials[j] == special),
        share=True,
    )
    nouns = share_of(lambda s, j: s.upos[j] == "NOUN")
    check(
        "share, sequences, stderr, uniform", "pos_attention", "upos = 'NOUN'", lambda s, a: nouns(s, a) or 0, share=True
    )

    def the_to_the(s, a):
        rows, own = [i for i in s.rows if s.forms[i] == "the"], [j for j in columns(s) if s.forms[j] == "the"]
        return a[rows][:, own].sum(1).mean() if rows and own else None

    check(usual, f"token_to_token('{run}', 'the', 'the')", "true", the_to_the, share=True)
    words = share_of(lambda s, j: not s.specials[j])
    expected = {key: row[:3] for key, row in by_head(plain[run], lambda s, a: words(s, a) * len(s.rows)).items()}
    query = (
        f"SELECT layer, head, mean, sequences, stderr FROM head_means('own_measures', 'on_words') WHERE run = '{run}'"
    )
    assert_rows(both, query, expected, 2, 1e-4)


def test_the_top_target_and_its_part_of_speech(both, plain):
    def hits(s, a):
        tops = [reference.predict(s, a, i, "word") for i in s.rows if i in s.real]
        return mean(s.upos[j] == "NOUN" for j in tops) if "NOUN" in s.upos[: s.rows[0]] else None

    rates = [mean(s.upos[j] == "NOUN" for j in columns(s) if j in s.real) for s in plain["cross"]]
    expected = {key: (*row[:3], mean(filter(None, rates))) for key, row in by_head(plain["cross"], hits).items()}
    query = "SELECT layer, head, accuracy, sequences, stderr, base_rate FROM pos_probe"
    assert_rows(both, f"{query} WHERE run = 'cross' AND rule = 'word' AND upos = 'NOUN'", expected, 2)
    s = plain["cross"][0]
    givers = "SELECT list(top_giver ORDER BY idx) FROM focus WHERE (run, layer, head, seq) = ('cross', 1, 1, 0)"
    assert value(both, givers) == [reference.predict(s, s.a[0, 0], j, "reverse") for j in range(s.n)]


def test_a_decoder_is_a_causal_run_over_its_target(both, plain):
    previous = by_head(plain["decoder"], lambda s, a: reference.offset(s, a, -1))
    assert_rows(
        both,
        "SELECT layer, head, attention, sequences, stderr, uniform FROM relative_position WHERE delta = -1",
        previous,
        2,
    )
    expected = {
        (layer, head): [
            mean(reference.predict(s, a, i, "word") == s.parents[i] for s, a in own for i in s.real if s.parents[i])
        ]
        for layer, head, own in reference.heads(plain["decoder"])
    }
    assert_rows(
        both, "SELECT layer, head, accuracy FROM dependency_probe WHERE rule = 'word' AND relation = 'all'", expected, 2
    )
    assert tuples(both, "SELECT DISTINCT segment, idx IS NULL FROM words WHERE run = 'decoder' ORDER BY 1") == [
        (0, True),
        (1, False),
    ]


def test_spans_attend_from_the_target_to_the_source_whether_totalled_or_attached(both, plain, tmp_path):
    words = by_head(
        plain["cross"], lambda s, a: a[s.rows[1:]][:, [j for j in columns(s) if j in s.real]].sum(1).mean(), share=True
    )
    query = """SELECT layer, head, avg(attention), avg(uniform) FROM span_attention
        WHERE run = 'cross' AND src_span = '{}' GROUP BY ALL"""
    expected = {key: (row[0], row[3]) for key, row in words.items()}
    assert_rows(both, query.format("second"), expected, 2)
    sizes = tuples(both, "SELECT seq, len(text) FROM sequences WHERE run = 'cross'")
    (tmp_path / "s.csv").write_text("seq,name,start,end\n" + "".join(f"{seq},all,0,{size}\n" for seq, size in sizes))
    both.annotate("cross", "s.csv")  # which lies on both sides
    assert_rows(both, query.format("all"), expected, 2)
    assert_rows(
        both,
        "SELECT layer, head, avg(attention), avg(uniform) FROM span_ranking('cross', 'all', 'all') GROUP BY ALL",
        expected,
        2,
    )
    pairs = "SELECT DISTINCT src_span, dst_span FROM {} WHERE run = 'cross' ORDER BY ALL"
    assert tuples(both, pairs.format("span_totals")) == [("second", "first")]
    assert tuples(both, pairs.format("internal.span_pairs")) == [
        ("all", "all"),
        ("all", "first"),
        ("second", "all"),
        ("second", "first"),
    ]
    with pytest.raises(AttnwhError, match="has first in its target, which attends"):
        both.sql("FROM span_ranking('cross', 'first', 'second')")


def test_similarity_change_and_budget_are_over_the_rectangle(both, plain):
    both.analyze.similarity("cross")
    jsd = mean(mean(jensenshannon(s.a[0, 0, i], s.a[1, 2, i], 2) ** 2 for i in s.rows) for s in plain["cross"])
    query = "SELECT jsd FROM head_similarity WHERE (layer, head, other_layer, other_head) = (1, 1, 2, 3)"
    assert value(both, query) == pytest.approx(jsd, abs=1e-4)
    both.analyze.change("cross", "cross")
    assert tuples(
        both, "SELECT DISTINCT round(jsd, 5), round(entropy_change, 5), variability_change FROM head_change"
    ) == [(0, 0, None)]

    def needed(s, a):
        return mean((1 + (np.sort(a[i])[::-1].cumsum() < 0.7).sum()) / len(columns(s)) for i in s.rows)

    shares = {key: row[:1] for key, row in by_head(plain["cross"], needed).items()}
    assert_rows(both, "SELECT layer, head, share FROM attention_budget('cross', 0.7)", shares, 2, 1e-3)


def test_what_needs_one_text_leaves_the_run_out_and_says_so(both, cli):
    left = [name for (name,) in tuples(both, "SELECT relation FROM left_out WHERE run = 'cross'")]
    assert {"relative_position", "dependency_probe", "head_variability"} < set(left)
    counts = defaultdict(int)
    for name in (name for name in left if entries()[name].kind == "view"):
        for run, count in tuples(both, f"SELECT run, count(*) FROM {name} GROUP BY run"):
            counts[run] += count
    assert list(counts) == ["decoder"]
    query = "SELECT count(COLUMNS('distance|previous|duplicate|induction')) FROM head_sequences WHERE run = 'cross'"
    assert set(tuples(both, query)[0]) == {0}
    assert "from a target to its source" in cli("sql", "FROM relative_position", "--db", both.path).err
    for refused in (
        lambda: both.sql("FROM relative_position_at('cross', -7)"),
        lambda: both.sql("FROM lookback('cross', 'second', 'first')"),
        lambda: both.plot("distance", run="cross"),
        *(lambda name=name: getattr(both.analyze, name)("cross") for name in ("variability", "parse", "coref")),
    ):
        with pytest.raises(AttnwhError, match="needs attention within one text"):
            refused()
    with pytest.raises(AttnwhError, match="differ in stack"):
        both.sql("FROM compare_runs('cross', 'decoder', 'entropy')")
    with pytest.raises(AttnwhError, match="no single set of hidden states"):
        both.analyze.layers("cross")


def test_matrix_show_and_export(both, plain):
    s, matrix = plain["cross"][0], both.matrix("cross", 0)
    assert matrix.words == s.forms
    assert np.isnan(matrix.weights[:, :, : s.rows[0]]).all()
    np.testing.assert_allclose(matrix.weights[:, :, s.rows], s.a[:, :, s.rows], atol=1e-5)
    shown = " ".join(str(both.show("cross", 0, head="2-3")).split())
    top = s.a[1, 2, -1].argmax()
    assert f"{s.a[1, 2, -1, top]:.2f} {s.forms[top]}" in shown
    both.export("copy.duckdb", run="cross")
    with attnwh.open("copy.duckdb") as copy:
        np.testing.assert_array_equal(copy.matrix("cross", 0).weights, matrix.weights)
        query = "FROM word_alignment WHERE run = 'cross' ORDER BY ALL"
        assert tuples(copy, query) == tuples(both, query)
    assert both.verify().runs == 2
