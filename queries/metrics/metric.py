"""How a metric is declared: the view that has its values, the rows that they summarise, and how to describe it."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, Self

KEY = re.compile(r"\{(\w+)\}")
Unit = Literal["share", "bits", "positions", "nats", "logits", "per cent", ""]
RULES = {"any": "among all positions", "word": "among words", "reverse": "among words, in reverse"}


@dataclass(frozen=True)
class MetricColumns:
    """A metric's value, error and baseline for a head, each as SQL over its family's relation."""

    value: str
    stderr: str = "NULL"
    ci_low: str = "NULL"
    ci_high: str = "NULL"
    df: str = "NULL"
    baseline: str = "NULL"
    n: str = "sequences"


@dataclass(frozen=True)
class Metric:
    """A number for each head.

    A {key} in the name is a column of the family's relation, and there is one metric for each of its values:
    `pos_share:{upos}` stands for `pos_share:NOUN`, `pos_share:VERB` and so on.
    """

    name: str
    label: str
    unit: Unit
    columns: MetricColumns
    baseline_name: str = "uniform attention"
    finding: str | None = None  # what to say of a head that stands out, with {value} and the keys
    # Queries for the rows that it summarises, with $key for a key. A metric of the whole run has neither.
    by_sequence: str | None = None  # gives run, layer, head, seq and value
    by_word: str | None = None  # gives run, layer, head, seq, an arc from src to dst, and `hit` if that arc is right
    pooled: str | None = None  # the unit that it averages over, such as "word", if that is not the sequence
    is_measure: bool = False  # whether it is a column of `head_sequences`
    from_clause: str = ""  # `find` copies this and the title below from the metric's family
    family: str = ""
    keys: dict[str, str] = field(default_factory=dict)

    def named(self, name: str) -> Self | None:
        """Return this metric with its keys taken from `name`, or None if that name does not fit its pattern."""
        match = re.fullmatch(KEY.sub(r"(?P<\1>.+?)", self.name), name, re.DOTALL)
        if not match:
            return None
        keys = match.groupdict()
        return replace(self, name=name, label=self.fill_in(self.label, **keys), keys=keys)

    def fill_in(self, text: str, **values: str) -> str:
        """Replace the placeholders of a label or finding. A rule, a patch and an ablation are spelt out."""
        values = self.keys | values
        run, *how = values.get("patch", "").split(":")
        patch = f"patched with run {run} ({', '.join(how)})"
        measured, *removal = values.get("ablation", "").split(":")
        ablation = f"{measured} ({', '.join(removal)})"
        return text.format(**values | {"rule": RULES.get(values.get("rule", "")), "patch": patch, "ablation": ablation})

    @property
    def title(self) -> str:
        """The label with its unit, for an axis."""
        return self.label if self.unit in ("", "share") else f"{self.label} ({self.unit})"

    def format_value(self, value: float) -> str:
        if self.unit == "share":
            return f"{value:.0%}" if abs(value) >= 0.095 else f"{value:.1%}"
        return f"{value:.2f} {self.unit}".strip()

    @property
    def per_head(self) -> str:
        """A query for this metric alone in $run, which is much faster than `head_metrics`."""
        columns = self.columns
        picked = "".join(f" AND {key} = ${key}" for key in self.keys)
        return (
            f"SELECT\n    run, layer, head, {columns.value}::DOUBLE AS value, {columns.stderr} AS stderr,\n"
            f"    {columns.ci_low} AS ci_low, {columns.ci_high} AS ci_high, "
            f"{columns.baseline} AS baseline, {columns.n} AS n\n"
            f"FROM {self.from_clause}\nWHERE run = $run{picked} AND isfinite({columns.value})"
        )

    @property
    def per_sequence(self) -> str | None:
        """A query for run, layer, head, seq, value, and n, the number of items that the value averages."""
        if self.is_measure:
            return f"SELECT run, layer, head, seq, {self.name} AS value, 1 AS n FROM head_sequences"
        if self.by_word and not self.by_sequence:
            guesses = self.by_word.replace("\n", "\n    ")
            return (
                f"SELECT run, layer, head, seq, avg(hit::INTEGER) AS value, count(*) AS n\nFROM (\n    {guesses}\n)\n"
                "GROUP BY run, layer, head, seq"
            )
        return self.by_sequence


@dataclass(frozen=True)
class Family:
    """The metrics that one relation holds."""

    title: str
    from_clause: str  # a relation with a row per run, head and value of the keys
    metrics: list[Metric]

    @property
    def branch(self) -> str:
        """The SELECT for this family's rows of `head_metrics`."""
        names = ["'" + KEY.sub(r"' || \1 || '", metric.name) + "'" for metric in self.metrics]
        columns = {"metric": [name.removeprefix("'' || ").removesuffix(" || ''") for name in names]}
        columns |= {name: [vars(metric.columns)[name] for metric in self.metrics] for name in vars(MetricColumns(""))}
        select = ", ".join(f"{_one_row_each(each)} AS {name}" for name, each in columns.items())
        return f"SELECT run, layer, head, {select}\nFROM {self.from_clause}"


def _one_row_each(expressions: list[str]) -> str:
    """Return SQL that gives each metric of a family its own row, with its own expression."""
    return expressions[0] if len(set(expressions)) == 1 else f"unnest([{', '.join(expressions)}])"
