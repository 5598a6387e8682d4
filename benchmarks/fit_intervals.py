"""How often the interval of a fit's AUROC covers the truth, on made-up features.

The truth is the mean AUROC of the five folds' scorers on 20,000 fresh examples. Without a signal it is 0.5.
"""

import numpy as np
from common import table

from attnwh.analysis.scorers import evaluation, regression
from attnwh.queries import catalog
from attnwh.queries.library import in_dependency_order

HEADS, TOP, TRIALS, FRESH = 144, 16, 200, 20_000
# Documents, examples in each, the share of positive examples, and how far three heads move in those.
CASES = [(40, 1, 0.5, 0), (200, 1, 0.2, 0), (40, 10, 0.2, 0), (200, 1, 0.5, 0.3), (200, 1, 0.2, 1), (40, 10, 0.2, 1)]


def examples(rng, documents, size, share, signal):
    """Features that are correlated between heads, and within a document."""
    docs = np.repeat(np.arange(documents), size)
    positive = rng.permutation(len(docs)) < share * len(docs)
    features = rng.normal(size=(len(docs), HEADS)) + 0.5 * rng.normal(size=(len(docs), 1))
    features += 0.5 * rng.normal(size=(documents, HEADS))[docs]
    features[:, :3] += signal * positive[:, None]
    return docs, positive, features


def true_auroc(features, positive, folds, fresh_features, fresh_positive):
    aurocs = []
    for fold in np.unique(folds):
        fitted = folds != fold
        chosen = regression.strongest(regression.own_aurocs(features[fitted], positive[fitted]), TOP)
        scorer = regression.regression(features[fitted][:, chosen], positive[fitted])
        scores = scorer.decision_function(fresh_features[:, chosen])
        aurocs.append(evaluation.auroc(scores, fresh_positive)(np.ones(FRESH)))
    return np.mean(aurocs)


def covers(con, truth, auroc, stderr, documents):
    query = "SELECT confidence_interval(?, ?, ?, true)"
    ((interval,),) = con.execute(query, [auroc, stderr, documents]).fetchall()
    return interval["ci_low"] <= truth <= interval["ci_high"]


def coverage(con, documents, size, share, signal):
    rng = np.random.default_rng(0)
    _, fresh_positive, fresh_features = examples(rng, FRESH, 1, share, signal)
    found = []
    for seed in range(TRIALS):
        docs, positive, features = examples(rng, documents, size, share, signal)
        folds = regression.folds_of(docs, positive, seed)
        scores = regression.held_out(features, features[:, :1], positive, folds, TOP).scores[""]
        auroc, stderr = evaluation.with_stderr(evaluation.auroc(scores, positive), docs, seed)
        truth = true_auroc(features, positive, folds, fresh_features, fresh_positive) if signal else 0.5
        errors = (stderr / evaluation.ALLOWANCE_FOR_FITTING, stderr)
        count = evaluation.effective_documents(docs, positive)
        found.append([truth, auroc, *(covers(con, truth, auroc, error, count) for error in errors)])
    truth, auroc, plain, widened = np.mean(found, axis=0)
    return [documents, size, f"{share:.0%}", f"{truth:.3f}", f"{auroc:.3f}", f"{plain:.1%}", f"{widened:.1%}"]


with catalog.connect() as con:
    for entry in in_dependency_order():
        if not entry.example:
            catalog.define(con, entry)
    header = ["documents", "examples in each", "positive", "true AUROC", "mean estimate", "resampling alone", "attnwh"]
    table(header, [coverage(con, *case) for case in CASES])
