"""What heads do, in words, from their rows of `ranks`. docs/explorer.md states these rules."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
from scipy.special import stdtrit

from attnwh.queries import metrics
from attnwh.schema.heads import head_name
from attnwh.support import Row

LEVEL = 0.05  # the chance of saying something of any head, on a metric on which they all only differ by luck
LEAST_GAIN = 0.15  # of the way from the baseline to the best that is possible
LEAST_EFFECT = 0.25  # of the largest that any head has
FEWEST = {"word": 30, "mention": 30}
FEWEST_IN_ONE_DOCUMENT = 10  # sequences, where there is no interval to go by
FOCUSED, BROAD = 0.4, 0.8  # entropy over its baseline
SINKS = ("sink", "special:")
MOST = {"Relations": 3, "Pattern": 4, "Causes": 2}  # traits of a family, if not 1


@dataclass(frozen=True)
class Trait:
    head: str
    metric: metrics.Metric
    strength: float
    text: str  # follows the head's name
    opposes: bool = False  # whether it is an effect below zero

    def shown(self) -> Row:
        return {"head": self.head, "metric": self.metric.name, "text": self.text}


def of_head(rows: list[Row], *, shares: bool) -> list[Row]:
    """A head's few traits, the most telling first, and then how broad it is."""
    found = [trait.shown() for trait in _few(rows, shares)[:5]]
    for row in (row for row in rows if row["metric"] == "entropy" and row["baseline"]):
        share = row["value"] / row["baseline"]
        how = "narrowly" if share < FOCUSED else "broadly" if share > BROAD else "neither narrowly nor broadly"
        text = f"attends {how}: its entropy is {row['value']:.2f} bits (even attention: {row['baseline']:.2f})"
        found.append({"head": _name(row), "metric": "entropy", "text": text})
    return found


def findings(ranked: pa.Table, *, shares: bool) -> list[Row]:
    """A run's few findings: the heads that lead on a metric, where they stand out."""
    leading = ranked.filter(ranked["leads"]).to_pylist()
    return [trait.shown() for trait in _few(leading, shares)[:8]]


def _trait(row: Row, shares: bool) -> Trait | None:
    if row["baseline"] is None and row["ci_low"] is None:
        return None
    metric, value, baseline = metrics.find(row["metric"]), row["value"], row["baseline"]
    if not metric.says or row["n"] < FEWEST.get(metric.pooled or "", 1):
        return None
    if metric.keys.get("rule") == "any" or metric.keys.get("relation") == "all":
        return None
    if not shares and baseline is not None and not metric.pooled:
        return None
    if not _is_beyond_luck(row):
        return None
    text = metric.worded(metric.says, value=metric.written(value))
    if baseline is None:
        strength = abs(value) / (row["largest"] or 1)
        text += f" (95% interval: {metric.written(row['ci_low'])} to {metric.written(row['ci_high'])})"
        return Trait(_name(row), metric, 1 + strength, text, value < 0) if strength >= LEAST_EFFECT else None
    room = -baseline if metric.name == "aer" else 1 - baseline
    gain = (value - baseline) / room if room else 0
    text += f" ({metric.against}: {metric.written(baseline)})"
    return Trait(_name(row), metric, gain, text) if gain >= LEAST_GAIN else None


def _is_beyond_luck(row: Row) -> bool:
    """Whether a head's interval excludes its baseline, or 0, once widened for the number of heads (Bonferroni)."""
    if row["ci_low"] is None:
        return bool(row["n"] >= FEWEST_IN_ONE_DOCUMENT)
    widening = stdtrit(row["df"], 1 - LEVEL / 2 / row["among"]) / stdtrit(row["df"], 0.975)
    low, high = (row["value"] + widening * (row[end] - row["value"]) for end in ("ci_low", "ci_high"))
    return not low <= (row["baseline"] or 0) <= high


def _few(rows: list[Row], shares: bool) -> list[Trait]:
    """The strongest of each family. Sinks come last, since many heads rest there when they have nothing to do."""
    kept, seen = [], Counter[str]()
    traits = [trait for row in rows if (trait := _trait(row, shares))]
    for trait in sorted(traits, key=lambda t: (t.metric.name.startswith(SINKS), -t.strength, t.metric.name, t.head)):
        metric = trait.metric
        family = "Sinks" if metric.name.startswith(SINKS) else metric.family
        subject = metric.keys.get("relation", metric.name).partition(":")[0] + "-" * trait.opposes
        if seen[family] < MOST.get(family, 1) and not seen[subject]:
            kept.append(trait)
            seen.update([family, subject])
    return kept


def _name(row: Row) -> str:
    return head_name((row["layer"], row["head"]))
