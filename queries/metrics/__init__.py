"""The metrics that a head can have. `head_metrics`, the report's cards and the explorer all derive from these."""

from attnwh.queries.metrics.families import FAMILIES, HEAD_METRICS, find
from attnwh.queries.metrics.metric import Metric

__all__ = ["FAMILIES", "HEAD_METRICS", "Metric", "find"]
