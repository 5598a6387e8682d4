"""`fit` against a plain scikit-learn pipeline, on shuffled targets, and on a planted head."""

import json
from pathlib import Path

import fitting
import numpy as np
import pytest
from fitting import BETWEEN, CITING, TEMPLATED
from helpers import tuples, value
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import attnwh
from attnwh import AttnwhError
from attnwh.analysis.scorers import evaluation, regression

ROWS = fitting.rows(80)
# Noise for every head, and for head 2-3 a shift in the sequences that have the label `yes`.
PLANTED = """
    SELECT layer, head, seq,
        hash(layer, head, any_value(text)) % 1000 / 1000
            + if(layer = 2 AND head = 3 AND any_value(label) = 'yes', 0.8, 0) AS planted,
        if(head = 1 OR seq % 2 = 0, avg(entropy), NULL) AS patchy
    FROM focus JOIN sequences USING (seq) GROUP BY layer, head, seq"""


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("fits") / "warehouse.duckdb") as warehouse:
        warehouse.ingest(tiny("gpt2"), corpus=ROWS, run="r", no_focus=True, measure=PLANTED, **TEMPLATED)
        yield warehouse


def plain_pipeline(top):
    def distances(features, positive):
        # The tiny term sends a tie to the earlier head.
        return np.array([abs(roc_auc_score(positive, x) - 0.5) - 1e-10 * n for n, x in enumerate(features.T)])

    return make_pipeline(StandardScaler(), SelectKBest(distances, k=top), LogisticRegression())


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"metric": "entropy", "target": "label"}, "SELECT seq, 0 AS place, layer, head, entropy FROM head_sequences"),
        (
            BETWEEN,
            "SELECT seq, 0 AS place, layer, head, attention FROM span_attention "
            "WHERE src_span = 'question' AND dst_span = 'context'",
        ),
        (
            BETWEEN | {"metric": "lookback"},
            "SELECT seq, 0 AS place, layer, head, lookback FROM lookback('r', 'question', 'context')",
        ),
        (CITING, "SELECT seq, place, layer, head, attention FROM span_ranking('r', 'question', 'sentence')"),
    ],
    ids=["entropy", "attention", "lookback", "spans"],
)
def test_the_result_is_that_of_a_plain_pipeline(restored, options, features):
    restored.fit("r", "f", top=4, **options)
    x = np.array([row[-1] for row in tuples(restored, f"{features} ORDER BY seq, place, layer, head")]).reshape(-1, 12)
    if "target_span" in options:
        sentences = [[f"{text}." for text in row["context"][:-1].split(". ")] for row in ROWS]
        y = np.array(
            [text == row["spans"][0]["text"] for row, own in zip(ROWS, sentences, strict=True) for text in own]
        )
    else:
        y = np.array([row["label"] == "yes" for row in ROWS])
    scores = restored.sql("FROM fit_scores ORDER BY seq, char_start").pl()
    folds = PredefinedSplit(scores["fold"].to_numpy())
    assert scores["positive"].to_list() == y.tolist()
    assert folds.get_n_splits() == 5
    assert scores.group_by(scores["seq"] // 2).agg("fold")["fold"].list.n_unique().max() == 1  # whole documents

    (fit,) = restored.sql("FROM fits").rows()
    plain = make_pipeline(StandardScaler(), LogisticRegression())
    scorers = {"": (plain_pipeline(4), x), "best_head_": (plain_pipeline(1), x), "mean_": (plain, x.mean(1)[:, None])}
    for prefix, (pipeline, inputs) in scorers.items():
        expected = cross_val_predict(pipeline, inputs, y, cv=folds, method="predict_proba")[:, 1]
        np.testing.assert_allclose(scores[f"{prefix}score"], expected, atol=1e-6)
        assert fit[f"{prefix}auroc"] == pytest.approx(roc_auc_score(y, expected), abs=1e-3)
        assert fit[f"{prefix}ci_low"] < fit[f"{prefix}auroc"] < fit[f"{prefix}ci_high"]
        if "target_span" in options:
            best = expected.reshape(-1, 3).argmax(1)
            assert fit[f"{prefix}top1"] == pytest.approx(y.reshape(-1, 3)[np.arange(len(ROWS)), best].mean())
    assert (fit["n"], fit["positives"], fit["sequences"], fit["heads"]) == (len(y), y.sum(), len(ROWS), 4)
    assert fit["top1_chance"] == (pytest.approx(1 / 3) if "target_span" in options else None)

    scaler, selector, logistic = plain_pipeline(4).fit(x, y)
    chosen = selector.get_support(indices=True)
    expected = np.column_stack([1 + chosen // 4, 1 + chosen % 4, logistic.coef_[0], scaler.mean_[chosen]])
    query = "SELECT layer, head, weight, mean FROM fit_heads ORDER BY layer, head"
    np.testing.assert_allclose(tuples(restored, query), expected, atol=1e-6)


def test_a_planted_head_is_found_and_is_a_head_like_any_other(restored, cli):
    printed = str(restored.fit("r", "mine", metric="planted", target="label", top=3))
    assert "80 sequences" in printed
    best = "SELECT layer, head, folds FROM fit_heads ORDER BY weight DESC LIMIT 1"
    assert tuples(restored, best) == [(2, 3, 5)]
    (fit,) = restored.sql("FROM fits").rows()
    assert fit["auroc"] > 0.9 > fit["mean_auroc"]
    assert fit["ci_low"] > 0.8
    assert fit["position_ci_low"] < 0.5 < fit["position_ci_high"]
    metrics = "SELECT layer, head, value FROM head_metrics WHERE metric = 'fit:mine' ORDER BY ALL"
    assert tuples(restored, metrics) == tuples(restored, "SELECT layer, head, weight FROM fit_heads ORDER BY ALL")
    assert cli("sql", "--format", "heads", best).out == "[[1, 2]]\n"

    curve = restored.plot("fit-roc", fit="mine", output="roc.svg").data.to_pylist()
    assert "fitted heads" in Path("roc.svg").read_text(encoding="utf-8")
    points = {(row["false_positives"], row["value"]) for row in curve if row["series"] == "fitted heads"}
    positive, scores = zip(*tuples(restored, "SELECT positive, score FROM fit_scores"), strict=True)
    false_rates, true_rates, _ = roc_curve(positive, scores, drop_intermediate=False)
    np.testing.assert_allclose(sorted(points), np.column_stack([false_rates, true_rates]))


def test_shuffled_targets_give_chance(restored):
    chance = np.random.default_rng(0)
    columns = {f"t{n}": chance.permutation(len(ROWS)) % 2 for n in range(6)}
    restored.annotate("r", sequences=[{"seq": n} | {t: c[n] for t, c in columns.items()} for n in range(len(ROWS))])
    for target in columns:
        restored.fit("r", target, metric="planted", target=target, top=4)
    fits = restored.sql("FROM fits").pl()
    assert len(fits) == 6
    assert fits["auroc"].mean() == pytest.approx(0.5, abs=0.07)
    assert ((fits["ci_low"] < 0.5) & (fits["ci_high"] > 0.5)).all()


def test_choosing_among_many_heads_of_noise_does_not_flatter():
    """Chosen outside the folds, the best 16 of 500 would have an AUROC of about 0.9."""
    chance, aurocs = np.random.default_rng(0), []
    for seed in range(8):
        features, positive, docs = chance.normal(size=(60, 500)), np.arange(60) % 2 == 0, np.arange(60)
        folds = regression.folds_of(docs, positive, seed)
        aurocs.append(
            roc_auc_score(positive, regression.held_out(features, features[:, :1], positive, folds, 16).scores[""])
        )
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.08)


def test_the_error_is_that_of_resampled_documents():
    chance = np.random.default_rng(0)
    positive = np.arange(200) % 2 == 0
    scores = (chance.normal(size=200) + positive).round(1)  # with ties
    counts = chance.integers(3, size=200)
    assert evaluation.auroc(scores, positive)(counts) == pytest.approx(
        roc_auc_score(positive, scores, sample_weight=counts)
    )
    auroc, stderr = evaluation.with_stderr(evaluation.auroc(scores, positive), np.arange(200), 0)
    wins = (np.sign(scores[positive, None] - scores[~positive]) + 1) / 2
    delong = np.sqrt(wins.mean(0).var() / 100 + wins.mean(1).var() / 100)
    assert (auroc, stderr) == (pytest.approx(wins.mean()), pytest.approx(2**0.5 * delong, rel=0.1))
    copies = evaluation.auroc(np.repeat(scores, 5), np.repeat(positive, 5))  # which say nothing new
    assert evaluation.with_stderr(copies, np.repeat(np.arange(200), 5), 0) == pytest.approx((auroc, stderr))


def test_the_baseline_without_attention_knows_length_and_position(restored):
    lengths = tuples(restored, "SELECT seq, length > median(length) OVER () AS long FROM sequences")
    restored.annotate("r", sequences=[{"seq": seq, "long": long} for seq, long in lengths])
    restored.fit("r", "long", metric="planted", target="long")
    restored.annotate("r", words=restored.sql("SELECT seq, word, form, word = 1 AS opens FROM words WHERE word > 0"))
    restored.fit("r", "opens", **CITING | {"target_span": "opens"})
    assert tuples(restored, "SELECT name, position_auroc > 0.95, position_top1 FROM fits ORDER BY name") == [
        ("long", True, None),
        ("opens", True, 1),
    ]


def test_a_fit_follows_the_column_that_it_predicts(restored):
    marks = [{"id": row["id"], "good": n % 2, "other": n} for n, row in enumerate(ROWS) if n < 70]
    restored.annotate("r", sequences=marks)
    assert "Left out, for lack of the target or the metric: 10" in str(
        restored.fit("r", "f", metric="entropy", target="good", positive=False)
    )
    assert tuples(restored, "SELECT n, left_out, positive FROM fits") == [(70, 10, "0")]
    assert value(restored, "SELECT bool_and(positive = (seq % 2 = 0)) FROM fit_scores")
    restored.annotate("r", sequences=[{"seq": 0, "other": 5}])
    assert len(restored.sql("FROM fits")) == 1
    assert "have changed: fit f of r." in str(restored.annotate("r", sequences=[mark | {"good": 1} for mark in marks]))
    assert len(restored.sql("FROM fit_heads")) == 0
    assert "Shown again" in str(restored.annotate("r", sequences=marks))
    restored.fit("r", "f", metric="sink", target="good")
    assert tuples(restored, "SELECT metric FROM fits") == [("sink",)]
    restored.verify()


def test_what_was_not_marked_is_left_out_or_reported(restored):
    Path("grades.csv").write_text("seq,My Grade\n" + "".join(f"{n},{['ok', 'bad', 'NA'][n % 3]}\n" for n in range(80)))
    restored.annotate("r", sequences="grades.csv")
    restored.fit("r", "graded", metric="entropy", target="My Grade", positive="bad")
    restored.annotate("r", words=[{"seq": n, "word": 1, "gold word": True} for n in range(30)])
    restored.fit("r", "words", **CITING | {"target_span": "gold word"})
    assert tuples(restored, "SELECT n, positives, left_out FROM fits ORDER BY name") == [(54, 27, 26), (90, 30, 50)]
    restored.annotate("r", [{"seq": n, "name": "gold", "start": 0, "end": 1} for n in range(30)])
    printed = str(restored.fit("r", "spans", **CITING | {"target_span": "gold"}))
    assert "in 50 of the 80 sequences no span is positive" in printed


def test_heads_that_lack_the_metric_are_left_out(restored, capfd):
    restored.fit("r", "f", metric="patchy", target="label")
    assert "9 of 12 heads lack the metric" in capfd.readouterr().err
    assert tuples(restored, "SELECT DISTINCT head, n FROM fit_heads") == [(1, 80)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "few"}, "has 9 positive examples in 9 documents, and 71 negative examples in 40 documents"),
        ({"target": "close"}, "has 8 positive examples in 4 documents"),
        ({"target": "kind"}, "has the values a, b, c. Say which one"),
        ({"target": "kind", "positive": "d"}, "the values of kind are a, b, c"),
        ({"target": "knd"}, "Did you mean"),
        ({"target": "label", "metric": "length"}, "no metric 'length'"),
        ({"target": "label", "metric": "lookback"}, "Give --src-span and --dst-span"),
        ({}, "Say what to predict"),
        (BETWEEN | {"src_span": "context", "dst_span": "question"}, "nothing to fit"),
        (BETWEEN | {"metric": "entropy"}, "not measured between spans"),
        (BETWEEN | {"src_span": "nothing"}, "no span named nothing"),
        (CITING | {"metric": "lookback"}, "only one metric"),
        (CITING | {"target_span": "nothing"}, "no span or word column"),
        ({"target": "label", "save": "nowhere/f.json"}, "Give --save a path"),
    ],
)
def test_refusals_store_and_save_nothing(original, options, message):
    if not len(original.sql("FROM sequence_values")):
        marks = [{"seq": n, "few": n % 2 == 0 and n < 18, "close": n < 8, "kind": "abc"[n % 3]} for n in range(80)]
        original.annotate("r", sequences=marks)
    with pytest.raises(AttnwhError, match=message):
        original.fit("r", "f", **{"metric": "entropy", "save": "f.json"} | options)
    assert (len(original.sql("FROM fits")), list(Path().iterdir())) == (0, [])


def test_too_few_documents_are_refused(reused, tiny):
    reused.ingest(tiny("gpt2"), corpus=[row | {"doc": n % 4} for n, row in enumerate(ROWS)], run="r", **TEMPLATED)
    with pytest.raises(AttnwhError, match=r"positive examples in 4 documents.*at least 5 documents"):
        reused.fit("r", "f", metric="entropy", target="label")


def test_the_saved_file_is_the_stored_fit(restored):
    restored.fit("r", "f", save="f.json", top=2, **CITING)
    saved = json.loads(Path("f.json").read_text())
    assert saved["heads"] == restored.sql("SELECT layer, head, weight, mean, scale FROM fit_heads ORDER BY ALL").rows()
    assert saved["model"]["model_hash"] == value(restored, "SELECT model_hash FROM runs")
    assert saved["options"]["template"] == TEMPLATED["template"]


def test_a_released_run_cannot_be_saved_as_a_scorer(format_6, warehouse):
    run = value(warehouse, "SELECT min(run) FROM runs")
    with pytest.raises(AttnwhError, match="An earlier attnwh stored"):
        warehouse.fit(run, "f", metric="entropy", target="label", save="f.json")
