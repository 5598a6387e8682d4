"""The metrics that a page can show: those of `head_metrics`, and those of figures about chosen words or spans."""

import re
from dataclasses import replace

from attnwh.analysis.figures.gallery.prompts import RIGHT_SPAN_FIRST
from attnwh.queries import metrics
from attnwh.queries.metrics import Metric
from attnwh.queries.metrics.families import RECEIVED, with_interval
from attnwh.queries.metrics.metric import KEY, MetricColumns

FAMILY = "From a figure"
# The metrics on which the lowest value is the best: errors, distances, ranks, and what is lost without the head.
LOWEST_FIRST = "aer|patch_distance|importance_rank|(accuracy|margin)_change|match:.*|ablation:(margin|probability):.*"
SPANS = "($run, $src_span, $dst_span)"
FROM_TO = "from {src_span} to {dst_span}"


def _declared(name: str, label: str, relation: str, columns: MetricColumns, by_sequence: str | None = None) -> Metric:
    return Metric(name, label, "share", columns, by_sequence=by_sequence, from_clause=relation, family=FAMILY)


def _of_macro(name: str, label: str, call: str, columns: MetricColumns, by_sequence: str | None = None) -> Metric:
    """Declare a metric whose keys are a macro's arguments. They are made columns too, as a family's keys are."""
    keys = ", ".join(f"${key} AS {key}" for key in KEY.findall(name))
    return _declared(name, label, f"(SELECT *, {keys} FROM {call})", columns, by_sequence)


def _mean_of(name: str, label: str, by_sequence: str) -> Metric:
    """Declare the mean over sequences of a query that gives run, layer, head, seq, doc, value and uniform."""
    call = "clustered_means('by_sequence', ['run', 'layer', 'head'], ['value', 'uniform'])"
    means = f"(WITH by_sequence AS ({by_sequence}) FROM {call})"
    rows = f"SELECT run, layer, head, seq, value, 1 AS n FROM ({by_sequence})"
    return _of_macro(name, label, means, with_interval("value", "uniform", "value_sequences", "value_"), rows)


OF_FIGURES = [
    _declared(
        "word:{form}",
        "Attention to “{form}”",
        "token_attention",
        with_interval("attention", "uniform"),
        RECEIVED.format("received::DOUBLE / sources", " AND form = $form"),
    ),
    _of_macro(
        "word_to_itself:{form}",
        "Attention from “{form}” to “{form}”",
        "token_to_token($run, $form, $form)",
        with_interval("attention", "uniform"),
    ),
    _of_macro(
        "retrieval:{src_span}:{dst_span}",
        f"Retrieval score, {FROM_TO}",
        f"retrieval_heads{SPANS}",
        with_interval("score", "uniform"),
        f"SELECT run, layer, head, seq, score AS value, 1 AS n FROM retrieval_sequences{SPANS}",
    ),
    _mean_of(
        "lookback:{src_span}:{dst_span}",
        f"Lookback ratio, {FROM_TO}",
        f"SELECT run, layer, head, seq, doc, lookback AS value, uniform FROM lookback{SPANS}",
    ),
    _mean_of("right_span:{src_span}:{dst_span}", f"Ranks the right span first, {FROM_TO}", RIGHT_SPAN_FIRST),
    _of_macro(
        "pointing:{src_span}:{dst_span}",
        f"Pointing, {FROM_TO}",
        f"pointing{SPANS}",
        with_interval("accuracy", "baseline"),
        f"SELECT run, layer, head, seq, hit::INTEGER AS value, 1 AS n FROM pointing_sequences{SPANS}",
    ),
    _of_macro(
        "budget:{mass}",
        "Share of its positions that covers {mass} of its weight",
        "attention_budget($run, $mass::DOUBLE)",
        with_interval("share", "share_uniform", prefix="share_"),
    ),
]
BASELINES = {"retrieval": "a random pick", "right_span": "chance", "pointing": "a guess"}


def find(name: str) -> Metric:
    for declared in OF_FIGURES:
        found = declared.named(name)
        if found:
            return replace(found, baseline_name=BASELINES.get(name.partition(":")[0], found.baseline_name))
    return metrics.find(name)


def is_lowest_first(name: str) -> bool:
    return re.fullmatch(LOWEST_FIRST, name) is not None
