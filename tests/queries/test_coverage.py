"""How often the intervals cover the truth, by seeded simulation through the catalog's SQL. Each head is one trial."""

import re

import numpy as np
import pyarrow as pa
import pytest
from helpers import ROOT
from scipy import stats
from simulated import columns, database, document_of_each_sequence, macros, noise

TRIALS = 2000
CORRELATIONS = (0.05, 0.4)
# How a standard normal becomes each kind of value, and that value's true mean.
KINDS = {
    "normal": (lambda z: z, 0),
    "accuracy": (lambda z: (z < stats.norm.ppf(0.9)).astype(float), 0.9),
    "skewed": (lambda z: stats.norm.cdf(z) ** 19, 0.05),
}
LEAST = {"normal": 93, "accuracy": 92, "skewed": 80}  # per cent


def coverage(con, sizes, documents):
    """The per cent of the trials in which the interval holds the truth, for each kind of value and correlation."""
    chance = np.random.default_rng([documents, len(sizes)])
    docs = document_of_each_sequence(chance, sizes, documents)
    head, seq = np.indices((TRIALS, len(docs))).reshape(2, -1)
    values, truths = {}, {}
    for number, correlation in enumerate(CORRELATIONS):
        z = noise(chance, docs, TRIALS, correlation).ravel()
        for kind, (made, truth) in KINDS.items():
            values[f"{kind}_{number}"], truths[f"{kind}_{number}"] = made(z), truth
    con.register("trials", pa.table({"head": head, "doc": docs[seq], **values}))
    found = con.execute(f"FROM clustered_means('trials', ['head'], {list(values)})").fetchnumpy()
    covered = {name: (found[f"{name}_ci_low"] <= x) & (x <= found[f"{name}_ci_high"]) for name, x in truths.items()}
    return {kind: [100 * covered[f"{kind}_{n}"].mean() for n in range(len(CORRELATIONS))] for kind in KINDS}


@pytest.mark.parametrize("sizes", ["equal", "log-normal", "one holds half"])
def test_intervals_cover_as_often_as_the_manual_says(sizes):
    con, page = macros(), (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    for documents in (5, 10, 30, 200):
        found = coverage(con, sizes, documents)
        cells = [" / ".join(f"{each:.0f}" for each in pair) for pair in found.values()]
        row = f"| {sizes} | {documents} | {' | '.join(cells)} |"
        for kind, pair in found.items():
            assert min(pair) >= LEAST[kind], row
        (printed,) = re.findall(rf"^\| {sizes} \| {documents} \|(.*)", page, re.MULTILINE)
        figures = [each for pair in found.values() for each in pair]
        assert list(map(int, re.findall(r"\d+", printed))) == pytest.approx(figures, abs=1), row


@pytest.mark.parametrize("sizes", ["log-normal", "one holds half"])
def test_adjusted_p_seldom_makes_a_claim_where_nothing_differs(sizes):
    """Fifty comparisons of 48 heads, in one query. Benjamini-Hochberg's own formula is tested against SciPy's."""
    chance = np.random.default_rng(0)
    docs = document_of_each_sequence(chance, sizes, 30)
    values = {run: noise(chance, docs, 50 * 48, 0.4) for run in "ab"}
    con = database(values, docs, ["xy"[doc % 2] for doc in docs], np.arange(len(docs)) % 5)
    runs = columns(con, "compare_runs('a', 'b', 'entropy')")
    groups = columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy')")
    for p in (runs["p"], groups["p"], groups["matched_p"]):
        assert np.mean(p < 0.05) < 0.065
        assert np.sum(stats.false_discovery_control(p.reshape(50, 48), axis=1).min(1) < 0.05) <= 5


@pytest.mark.parametrize(("kind", "small", "large"), [("normal", 5, 38), ("accuracy", 10, 100), ("skewed", 10, 100)])
def test_a_small_group_does_not_seem_sure_by_chance(kind, small, large):
    docs = np.arange(small + large)
    values = KINDS[kind][0](noise(np.random.default_rng(1), docs, 30 * 144, 0))
    con = database({"a": values}, docs, ["x"] * small + ["y"] * large)
    p = columns(con, "compare_groups('a', 'label', 'x', 'y', 'entropy')")["p"]
    assert np.mean(p < 0.05) < 0.055
    assert np.sum(stats.false_discovery_control(p.reshape(30, 144), axis=1).min(1) < 0.05) <= 3
