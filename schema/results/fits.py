"""The tables in which `fit` stores a scorer, and how well it does on documents that it was not fitted on."""

from attnwh.schema.results import number, result
from attnwh.schema.table import HEAD, LAYER, SEQ, Column

NAME = Column("name", "VARCHAR", "The name of the fit, from --name.")
# The prefix of each baseline's columns, and what it is fitted on.
BASELINES = {
    "mean_": "the mean of all heads",
    "best_head_": "the best single head",
    "position_": "length and position, with no attention",
}


def _estimates(prefix: str, of: str) -> list[Column]:
    return [
        number(f"{prefix}auroc", f"The area under the ROC curve of the held-out scores of {of}. Chance is 0.5."),
        number(f"{prefix}stderr", f"The standard error of `{prefix}auroc`, from resampling documents."),
        number(
            f"{prefix}top1",
            f"For {of}, the share of sequences whose best-scored span is positive. NULL if the examples are sequences.",
        ),
        number(f"{prefix}top1_stderr", f"The standard error of `{prefix}top1`, from resampling documents."),
    ]


FITS = result(
    "fits",
    "How well some heads predict a target, from `attnwh fit`. Every score is held out, in 5 folds of whole documents. "
    "One row per run and name.",
    NAME,
    Column("metric", "VARCHAR", "What is measured of each head."),
    Column("src_span", "VARCHAR", "The name of the attending span, for the metrics attention and lookback."),
    Column("dst_span", "VARCHAR", "The name of the attended span, for those metrics."),
    Column("target", "VARCHAR", "The field that is predicted, if the examples are sequences."),
    Column("positive", "VARCHAR", "The value of `target` that a high score predicts."),
    Column("target_span", "VARCHAR", "The name that marks the positive examples, if the examples are spans."),
    Column("heads", "INTEGER", "How many heads the scorer has."),
    Column("n", "BIGINT", "How many examples there are."),
    Column("positives", "BIGINT", "How many of them are positive."),
    Column("sequences", "BIGINT", "How many sequences the examples come from."),
    Column("left_out", "BIGINT", "How many of the run's sequences give no example, for lack of the target or metric."),
    number(
        "documents", "The effective number of documents of the positive or of the negative examples: the lower one."
    ),
    *_estimates("", "the scorer"),
    number("top1_chance", "The baseline of `top1`: the share that a random choice of span would get."),
    *(column for prefix, of in BASELINES.items() for column in _estimates(prefix, f"a baseline, {of}")),
)

FIT_HEADS = result(
    "fit_heads",
    "The heads of a scorer that `attnwh fit` has fitted on all the examples. The log-odds of an example are "
    "`intercept` plus the sum of weight x (its metric - mean) / scale. One row per run, name and chosen head.",
    NAME,
    LAYER,
    HEAD,
    number("weight", "The change in the log-odds for one standard deviation of the head's metric."),
    number("mean", "The mean of the head's metric over the examples."),
    number("scale", "The standard deviation of the head's metric, or 1 if it does not vary."),
    number("intercept", "The log-odds of an example at the mean of every head. It is the same in all of a fit's rows."),
    number("own_auroc", "The AUROC of the head's metric alone. It is not held out, and so it flatters."),
    Column("folds", "INTEGER", "How many of the 5 folds chose this head too."),
    Column("n", "BIGINT", "How many examples the scorer is fitted on."),
)

FIT_SCORES = result(
    "fit_scores",
    "The held-out scores of `attnwh fit`. Each comes from a scorer that was fitted on the other folds. One row per "
    "run, name and example.",
    NAME,
    SEQ,
    Column("char_start", "INTEGER", "Where the span starts in `sequences.text`. NULL if the example is a sequence."),
    Column("char_end", "INTEGER", "Where the span ends, exclusive."),
    Column("region", "INTEGER", "The span's `region`, if it is a region of a picture or a sound."),
    Column("fold", "INTEGER", "The fold that holds the example's document, from 1."),
    Column("positive", "BOOLEAN", "Whether the example is positive."),
    number("score", "The scorer's probability that the example is positive."),
    *(number(f"{prefix}score", f"That probability by a baseline, {of}.") for prefix, of in BASELINES.items()),
)

FIT_RESULTS = (FITS, FIT_HEADS, FIT_SCORES)
