"""The comparisons against SciPy, and by simulation. Rows go straight into tables; each head is one trial."""

import duckdb
import numpy as np
import pytest
from helpers import conllu, tuples
from scipy import stats
from simulated import columns, database

from attnwh import AttnwhError


def test_students_distribution(shared):
    for df in (1, 1.5, 2, 3, 4, 9, 30, 1000, 1e6):
        ts = [0, 1e-6, 0.01, 0.5, -1, 2, 5, 12, 30, 1e4]
        found = tuples(
            shared, "SELECT student_p(t, $df), student_critical($df) FROM unnest($t) AS x (t)", {"t": ts, "df": df}
        )
        assert [p for p, _ in found] == pytest.approx(2 * stats.t.sf(np.abs(ts), df), rel=1e-6, abs=1e-290)
        assert found[0][1] == pytest.approx(stats.t.ppf(0.975, df), rel=1e-7)
    assert tuples(shared, "SELECT student_p(1, NULL), student_critical(NULL), student_p('inf'::DOUBLE, 3)") == [
        (None, None, 0)
    ]


def assert_same_test(found, test, cohens_d, prefix=""):
    interval = test.confidence_interval()
    expected = {"p": test.pvalue, "ci_low": interval.low, "ci_high": interval.high, "cohens_d": cohens_d}
    expected["p_adjusted"] = stats.false_discovery_control(test.pvalue)
    for name, values in expected.items():
        np.testing.assert_allclose(found[prefix + name], values, rtol=1e-6, err_msg=name)


def test_compare_runs_is_the_paired_t_test():
    chance = np.random.default_rng(0)
    a = chance.normal(size=(40, 12))
    b = a + chance.normal(np.linspace(0, 1.5, 40)[:, None], size=a.shape)
    found = columns(database({"a": a, "b": b}, range(12)), "compare_runs('a', 'b', 'entropy')")
    assert_same_test(found, stats.ttest_rel(b, a, axis=1), (b - a).mean(1) / (b - a).std(1, ddof=1))
    assert set(found["n"]) == {12}
    same = columns(database({"a": a, "b": a}, range(12)), "compare_runs('a', 'b', 'entropy')")
    assert (set(same["diff"]), set(same["p"])) == ({0}, {1})


def test_head_means_is_the_t_interval_over_sequences_of_any_relation():
    values = np.random.default_rng(2).normal(size=(5, 9))
    con = database({"a": values}, range(9))
    # A sequence has as many rows as its number and one, around its value, and one that is NaN.
    rows = """WITH mine AS (
        SELECT *, unnest(list_append([entropy + n - seq / 2 FOR n IN range(seq + 1)], 0 / 0)) AS Own_X
        FROM head_sequences
    )"""
    found = con.sql(f"{rows} FROM head_means('mine', 'own_x') ORDER BY head").fetchnumpy()
    interval = stats.ttest_1samp(values, 0, axis=1).confidence_interval()
    expected = {"mean": values.mean(1), "stderr": stats.sem(values, axis=1), "sequences": 9, "n": 45}
    for name, figures in (expected | {"ci_low": interval.low, "ci_high": interval.high}).items():
        np.testing.assert_allclose(found[name], figures, rtol=1e-6, err_msg=name)
    with pytest.raises(duckdb.Error, match="run a, seq 9, which is not in `sequences`"):
        con.sql(
            "WITH x AS (SELECT * REPLACE (seq + 1 AS seq) FROM head_sequences) FROM head_means('x', 'entropy')"
        ).fetchall()


def test_the_comparisons_take_any_relation():
    values = np.random.default_rng(3).normal(size=(2, 4, 12))
    con = database({"a": values[0], "b": values[1]}, range(12), ["x", "y", "y"] * 4)
    con.execute(
        "CREATE VIEW pairs AS SELECT run, layer, head, seq, unnest([entropy, 3 * entropy]) AS x FROM head_sequences"
    )
    for call in ("compare_runs('a', 'b', {})", "compare_groups('a', 'label', 'x', 'y', {})"):
        usual, own = (columns(con, call.format(given)) for given in ("'entropy'", "'x', relation := 'pairs'"))
        np.testing.assert_allclose([own["diff"], own["p"], own["n"]], [2 * usual["diff"], usual["p"], usual["n"]])


def test_groups_of_right_and_wrong_answers_unless_meta_has_the_field():
    con = database({"a": np.random.default_rng(4).normal(size=(4, 12))}, range(12), ["x", "y", "y"] * 4)
    expected = columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy')")["diff"]
    for groups in ("'correct', false, true", "'predicted', 'x', 'y'"):
        query = f"WITH predictions AS (SELECT 1) FROM compare_groups('a', {groups}, 'entropy') ORDER BY head"
        np.testing.assert_allclose(con.sql(query).fetchnumpy()["diff"], expected)
    con.execute("UPDATE sequences SET meta = json_object('correct', label = 'x')")
    np.testing.assert_allclose(
        columns(con, "compare_groups('a', 'correct', false, true, 'entropy')")["diff"], -expected
    )


@pytest.mark.parametrize("field", ["label", "a/b.c"])
def test_compare_groups_is_welchs_test(field):
    values = np.random.default_rng(1).normal(size=(30, 25)) * np.repeat([1, 3, 1], [8, 14, 3])
    con = database({"a": values}, range(25), ["x"] * 8 + ["y"] * 14 + ["z"] * 3)
    found, x, y = columns(con, f"compare_groups('a', '{field}', 'x', 'y', 'entropy')"), values[:, :8], values[:, 8:22]
    d = (y.mean(1) - x.mean(1)) / np.sqrt((7 * x.var(1, ddof=1) + 13 * y.var(1, ddof=1)) / 20)
    for prefix in ("", "matched_"):  # all of one length
        assert_same_test(found, stats.ttest_ind(y, x, axis=1, equal_var=False), d, prefix)


def test_matching_on_length_worked_on_paper():
    # The quintile cuts are 1, 1, 2, 2. Short: x has 1, 1, 1 and y 2; long: x has 5 and y 8, 8, 8, 8; the last has no x.
    values, labels = np.array([[1.0, 1, 1, 2, 5, 8, 8, 8, 8, 50]]), list("xxxyxyyyyy")
    found = columns(
        database({"a": values}, range(10), labels, [1] * 4 + [2] * 5 + [3]),
        "compare_groups('a', 'label', 'x', 'y', 'entropy')",
    )
    assert (found["n"][0], found["diff"][0]) == (10, 14 - 2)
    assert (found["matched_n"][0], found["matched_diff"][0]) == (9, pytest.approx((4 * 1 + 5 * 3) / 9))


TRIALS = 2000


def noise(seed, docs):
    """Half of the variance is the document's."""
    chance = np.random.default_rng(seed)
    return chance.normal(size=(TRIALS, max(docs) + 1))[:, docs] + chance.normal(size=(TRIALS, len(docs)))


def rejected(found, prefix=""):
    return np.mean((found[f"{prefix}ci_low"] > 0) | (found[f"{prefix}ci_high"] < 0))


@pytest.mark.parametrize(("documents", "size"), [(5, 8), (40, 1), (30, 4)])
def test_runs_that_do_not_differ_are_told_apart_one_time_in_twenty(documents, size):
    docs = np.repeat(range(documents), size)
    con = database({"a": noise(1, docs), "b": noise(2, docs)}, docs)
    assert 0.035 < rejected(columns(con, "compare_runs('a', 'b', 'entropy')")) < 0.065


@pytest.mark.parametrize("design", ["nested", "unbalanced", "crossed"])
def test_groups_that_do_not_differ_are_told_apart_one_time_in_twenty(design):
    docs = np.repeat(range(30), 5)
    in_y = {"nested": docs % 2, "unbalanced": docs < 5, "crossed": np.arange(150) % 2}[design]
    con = database({"a": noise(3, docs)}, docs, ["xy"[int(y)] for y in in_y], np.arange(150) % 5)
    found = columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy')")
    least = 0.01 if design == "unbalanced" else 0.035  # a small group's error is kept on the safe side
    assert least < rejected(found) < 0.07
    assert least < rejected(found, "matched_") < 0.07


def test_a_difference_in_length_alone_goes_when_lengths_are_matched():
    docs, lengths = np.arange(200), np.repeat(range(5), 40)
    labels = ["xy"[int(n % 40 < 8 + 6 * length)] for n, length in enumerate(lengths)]
    found = columns(
        database({"a": noise(4, docs) + 3 * lengths}, docs, labels, lengths),
        "compare_groups('a', 'label', 'x', 'y', 'entropy')",
    )
    assert rejected(found) > 0.95
    assert 0.035 < rejected(found, "matched_") < 0.065


def test_real_runs_pair_on_the_sequences_that_both_have(shared):
    query = "SELECT entropy FROM head_sequences WHERE run = ? AND seq < 50 ORDER BY layer, head, seq"
    a, b = (np.array(tuples(shared, query, [run])).reshape(12, 50) for run in ("bert", "tuned"))
    found = tuples(shared, "SELECT diff FROM compare_sequences('bert', 'tuned', 'entropy') ORDER BY layer, head, seq")
    np.testing.assert_allclose(np.reshape(found, (12, 50)), b - a)
    assert tuples(shared, "SELECT DISTINCT n, df FROM compare_runs('bert', 'tuned', 'entropy')") == [
        (50, pytest.approx(50**2 / 700 - 1))
    ]


def test_what_cannot_be_compared_is_an_error(warehouse, tiny, tmp_path):
    (tmp_path / "a.conllu").write_text(conllu("# label = x\na b", "# label = y\nc d e f"))
    (tmp_path / "b.conllu").write_text(conllu("a b", "c x"))
    runs = {
        "a": {},
        "rolled": {"kind": "rollout"},
        "text": {"corpus": "b.conllu"},
        "token": {"level": "token"},
        "cut": {"too_long": "truncate", "max_tokens": 4},
    }
    for run, options in runs.items():
        warehouse.ingest(tiny("bert"), run=run, **{"corpus": "a.conllu"} | options)
    assert tuples(warehouse, "SELECT DISTINCT n, p FROM compare_runs('a', 'cut', 'self')") == [(1, None)]
    for call, message in {
        "compare_runs('a', 'text', 'entropy')": "different text at seq 1",
        "compare_runs('a', 'text', 'entropy') WHERE layer = 1 AND p < 2": "different text",
        "compare_best_heads('a', 'text')": "different text",
        "compare_words('a', 'text', ['a'])": "different text",
        "compare_runs('a', 'rolled', 'entropy')": "no head in common",
        "compare_runs('a', 'token', 'entropy')": "--level",
        "compare_runs('a', 'absent', 'entropy')": "no run absent",
        "compare_runs('a', 'a', 'entropie')": "entropy",
        "compare_groups('a', 'genre', 'x', 'y', 'entropy')": "No sequence has the field genre",
        "compare_groups('a', 'label', 'x', 'z', 'entropy')": r"include \[x, y\]",
        "compare_groups('absent', 'label', 'x', 'y', 'entropy')": "no run absent",
    }.items():
        with pytest.raises(AttnwhError, match=message):
            warehouse.sql(f"FROM {call}")


def test_correlations_with_a_run_that_is_not_there(shared):
    for runs in (["bert", "typo"], ["typo", "bert"]):
        with pytest.raises(AttnwhError, match="no run typo"):
            shared.sql("FROM head_correlations(?, ?)", runs)


def test_heads_are_paired_only_within_one_kind_of_model(warehouse, tiny):
    models = {"gpt2": tiny("gpt2"), "llama": tiny("llama"), "narrow": tiny("gpt2", n_head=2)}
    for run, model in (models | {"reseeded": tiny("gpt2", seed=1)}).items():
        warehouse.ingest(model, run=run, limit=2)
    for call in ("compare_runs('gpt2', '{}', 'entropy')", "head_correlations('gpt2', '{}')"):
        assert len(warehouse.sql(f"FROM {call.format('reseeded')}")) > 0
        for other, message in {
            "llama": "a gpt2 and a llama model",
            "narrow": "4 causal heads and 3 layers of 2",
        }.items():
            with pytest.raises(AttnwhError, match=message):
                warehouse.sql(f"FROM {call.format(other)}")
    with pytest.raises(AttnwhError, match="a llama and a gpt2 model"):
        warehouse.analyze.change("llama", "gpt2")


def test_runs_that_recorded_no_model_type_are_told_apart_by_their_tokens():
    con = database({"a": np.zeros((1, 3)), "b": np.ones((1, 3))}, range(3))
    con.execute("UPDATE runs SET model_type = NULL, model_hash = run")
    assert len(con.sql("FROM compare_runs('a', 'b', 'entropy')")) == 1
    con.execute("UPDATE sequences SET token_ids = [2] WHERE run = 'b'")
    with pytest.raises(duckdb.Error, match="different tokens"):
        con.sql("FROM compare_runs('a', 'b', 'entropy')").fetchall()


def test_the_relation_may_give_the_groups():
    values, labels = np.random.default_rng(5).normal(size=(4, 12)), ["x", "y", "y"] * 4
    con = database({"a": values}, range(12), labels)
    expected = columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy')")
    con.execute("CREATE VIEW own AS SELECT *, seq % 3 > 0 AS late, 'no group' AS label FROM head_sequences")
    for groups in ("'late', false, true", "'label', 'x', 'y'"):
        found = columns(con, f"compare_groups('a', {groups}, 'entropy', relation := 'own')")
        for name in ("diff", "p", "n_a", "matched_diff"):
            np.testing.assert_allclose(found[name], expected[name])
    con.execute("CREATE VIEW other AS SELECT *, if(seq < 6, 'x', 'y') AS label FROM head_sequences")
    with pytest.raises(duckdb.Error, match="both have label, with different values"):
        columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy', relation := 'other')")


def test_groups_within_each_sequence_are_the_paired_t_test():
    chance = np.random.default_rng(6)
    values, words = chance.normal(size=(4, 12)), chance.normal(size=(4, 12, 3))
    con = database({"a": values}, range(12), ["x", "y"] * 6)
    rows = [(head, seq, "fss"[idx], float(values[head, seq] + x)) for (head, seq, idx), x in np.ndenumerate(words)]
    con.execute("CREATE TABLE by_word (head INTEGER, seq INTEGER, label VARCHAR, x DOUBLE)")
    con.executemany("INSERT INTO by_word VALUES (?, ?, ?, ?)", rows)
    con.execute("CREATE VIEW own AS SELECT 'a' AS run, 1 AS layer, * FROM by_word")
    found = columns(con, "compare_groups('a', 'label', 'f', 's', 'x', relation := 'own')")
    np.testing.assert_allclose(found["p"], stats.ttest_rel(words[..., 1:].mean(2), words[..., 0], axis=1).pvalue)
    # Grouped by the sequences' own label, each sequence's rows are averaged, whatever theirs is.
    found, means = (
        columns(con, "compare_groups('a', 'label', 'x', 'y', 'x', relation := 'own')"),
        values + words.mean(2),
    )
    np.testing.assert_allclose(found["diff"], means[:, 1::2].mean(1) - means[:, ::2].mean(1))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM compare_groups('bert', 'label', 'expository', 'other', 'entropy') WHERE p < 0.05", "one of the groups"),
        ("FROM compare_best_heads('bert', 'gpt2') WHERE a_accuracy > 0.5", "bert"),
        ("FROM lookback('bert', 'middle', 'other') WHERE seq = 0", "no span named other"),
        ("FROM span_ranking('bert', 'middle', 'other') WHERE seq = 0", "no span named other"),
    ],
)
def test_a_filter_does_not_hide_a_macros_error(shared, query, message):
    with pytest.raises(AttnwhError, match=message):
        shared.sql(query)
