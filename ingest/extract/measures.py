"""The rows of `focus` and `head_sequences`, from a sequence's unrounded weights. Formulas: docs/metrics.md."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from attnwh.schema.tables import FOCUS, MEASURES
from attnwh.support import Floats, Row
from attnwh.support.kernels import compiled, plogp, prange, threaded

NONE = -1  # stands for NULL in an integer field, as NaN does in a float


def _record_type(columns: Any) -> np.dtype[Any]:
    return np.dtype([(c.name, np.float32 if c.type == "FLOAT" else np.int32) for c in columns])


FOCUS_TYPE = _record_type(column for column in FOCUS.columns if not column.required)
SUMMARY_TYPE = _record_type(MEASURES)


class Measurer:
    """Computes the measures of one sequence. It holds what they need to know of its words."""

    def __init__(self, words: list[Row], *, causal: bool, distributions: bool = True) -> None:
        rows = sorted((row for row in words if row["idx"] is not None), key=lambda row: row["idx"])
        self.real = np.array([row["special"] is None for row in rows])
        self.parent = np.array([NONE if row["parent"] is None else row["parent"] for row in rows])
        self.sink = np.array([row["idx"] for row in rows if row["special"] or (causal and row["idx"] == 0)], int)
        self.cls = next((row["idx"] for row in rows if row["special"] == "cls"), NONE)
        self.earlier = np.full(len(rows), NONE)  # the last word before this one that has its form
        last: dict[str, int] = {}
        for row in rows:
            if row["special"] is None:
                self.earlier[row["idx"]], last[row["form"]] = last.get(row["form"], NONE), row["idx"]
        self.causal, self.distributions = causal, distributions

    def __call__(self, weights: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
        """From [head, src, dst], the records of `focus` as [head, idx] and of `head_sequences` as [head, 1]."""
        focus, summary = np.empty(weights.shape[:2], FOCUS_TYPE), np.empty((len(weights), 1), SUMMARY_TYPE)
        _measure(weights, self.causal, self.real, self.parent, self.sink, self.earlier, self.cls, focus, summary)
        if not self.distributions:
            focus["entropy"] = summary["entropy"] = summary["entropy_norm"] = summary["cls_entropy"] = np.nan
        return focus, summary

    def uniform(self) -> NDArray[Any]:
        """The `head_sequences` record of a head that attends evenly to all it may see."""
        seen = np.ones((len(self.real),) * 2, np.float32)
        seen = np.tril(seen) if self.causal else seen
        return self((seen / seen.sum(1, keepdims=True))[None])[1].reshape(1)


def columns(records: NDArray[Any]) -> dict[str, pa.Array]:
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    return {
        name: pa.array(values, mask=np.isnan(values) if values.dtype.kind == "f" else values == NONE)
        for name, values in fields.items()
    }


@threaded
def _measure(
    weights: Floats, causal: bool, real: Any, parent: Any, sink: Any, earlier: Any, cls: int, focus: Any, summary: Any
) -> None:
    for head in prange(len(weights)):
        _rows(weights[head], causal, parent, cls, focus[head], summary[head])
        _winners(weights[head], causal, real, focus[head])
        _patterns(weights[head], sink, earlier, summary[head])


@compiled
def _rows(a: Floats, causal: bool, parent: Any, cls: int, focus: Any, summary: Any) -> None:
    n = len(a)
    place, received = np.arange(n).astype(np.float32), np.zeros(n, np.float32)
    entropies = distances = abs_distances = uniform_entropies = 0.0
    for i in range(n):
        row, seen, here = a[i], i + 1 if causal else n, place[i]
        entropy = distance = abs_distance = np.float32(0)
        for j in range(seen):
            entropy -= plogp(row[j])
            distance += row[j] * (place[j] - here)
            abs_distance += row[j] * abs(place[j] - here)
        for j in range(seen):
            received[j] += row[j]
        entropy = max(entropy, np.float32(0))
        focus[i].entropy, focus[i].distance = entropy, distance
        focus[i].parent_weight = row[parent[i]] if parent[i] != NONE else np.nan
        entropies += float(entropy)
        distances += float(distance)
        abs_distances += float(abs_distance)
        uniform_entropies += np.log2(seen)
    for j in range(n):
        focus[j].received = received[j]
    out = summary[0]
    out.entropy, out.distance, out.abs_distance = entropies / n, distances / n, abs_distances / n
    out.entropy_norm = entropies / uniform_entropies if n > 1 else np.nan
    out.cls_entropy = focus[cls].entropy if cls != NONE else np.nan


@compiled
def _winners(a: Floats, causal: bool, real: Any, focus: Any) -> None:
    """Fill in the `top_` columns. Only a strictly larger weight takes over, so ties go to the lowest idx."""
    n, lowest = len(a), np.float32(-np.inf)
    given, giver = np.full(n, lowest), np.full(n, NONE, np.int32)
    for i in range(n):
        row, seen = a[i], i + 1 if causal else n
        most, top, most_word, top_word = lowest, NONE, lowest, NONE
        for j in range(seen):
            if row[j] > most_word:
                if row[j] > most:
                    most, top = row[j], j
                if real[j] and j != i:
                    most_word, top_word = row[j], j
        focus[i].top_any, focus[i].top_word = top, top_word
        if real[i]:
            own = given[i], giver[i]
            for j in range(seen):
                giver[j] = np.int32(i) if row[j] > given[j] else giver[j]
                given[j] = row[j] if row[j] > given[j] else given[j]
            given[i], giver[i] = own
    for j in range(n):
        focus[j].top_giver = giver[j]


@compiled
def _patterns(a: Floats, sink: Any, earlier: Any, summary: Any) -> None:
    out = summary[0]
    out.back_4, out.back_3, out.back_2 = _diagonal(a, -4), _diagonal(a, -3), _diagonal(a, -2)
    out.previous, out.self, out.next = _diagonal(a, -1), _diagonal(a, 0), _diagonal(a, 1)
    out.ahead_2, out.ahead_3, out.ahead_4 = _diagonal(a, 2), _diagonal(a, 3), _diagonal(a, 4)
    sunk = duplicate = induction = 0.0
    repeated = 0
    for i in range(len(a)):
        for j in sink:
            sunk += a[i, j]
        j = earlier[i]
        repeated += j != NONE
        while j != NONE:
            duplicate += a[i, j]
            induction += a[i, j + 1]
            j = earlier[j]
    out.sink, out.first_position = sunk / len(a), a[:, 0].mean()
    out.duplicate = duplicate / repeated if repeated else np.nan
    out.induction = induction / repeated if repeated else np.nan


@compiled
def _diagonal(a: Floats, delta: int) -> float:
    n, total = len(a), 0.0
    for i in range(max(0, -delta), min(n, n - delta)):
        total += a[i, i + delta]
    return total / (n - abs(delta)) if n > abs(delta) else np.nan
