"""How a metric is declared: where its figures are, the rows under them, and the words for it."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, Self

KEY = re.compile(r"\{(\w+)\}")
Unit = Literal["share", "bits", "positions", "nats", "logits", "per cent", ""]
RULES = {"any": "among all positions", "word": "among words", "reverse": "among words, in reverse"}


@dataclass(frozen=True)
class Figures:
    """A metric's figures for a head, as SQL over the columns of its family's source."""

    value: str
    stderr: str = "NULL"
    ci_low: str = "NULL"
    ci_high: str = "NULL"
    df: str = "NULL"
    baseline: str = "NULL"
    n: str = "sequences"


@dataclass(frozen=True)
class Metric:
    """A number for each head. A {key} in its name is a column of the source, and makes a metric of each value."""

    name: str
    label: str
    unit: Unit
    figures: Figures
    against: str = "even attention"  # what the baseline is
    says: str | None = None  # of a head that stands out, with {value} and the keys
    # The rows under it, with $key for a key. It has neither if it exists only for the run as a whole:
    by_sequence: str | None = None  # run, layer, head, seq and value, whose mean it is
    by_word: str | None = None  # run, layer, head, seq, an arc from src to dst, and whether that is a hit
    pooled: str | None = None  # what it counts, if that is not each sequence once
    is_measure: bool = False  # `head_sequences` has it by its name
    source: str = ""  # its family's, like the title
    family: str = ""
    keys: dict[str, str] = field(default_factory=dict)

    def named(self, name: str) -> Self | None:
        """The metric of this name, with its keys filled in, if it is one of this kind."""
        if not (match := re.fullmatch(KEY.sub(r"(?P<\1>.+?)", self.name), name, re.DOTALL)):
            return None
        keys = match.groupdict()
        return replace(self, name=name, label=self.worded(self.label, **keys), keys=keys)

    def worded(self, text: str, **values: str) -> str:
        values = self.keys | values
        run, *how = values.get("patch", "").split(":")
        patch = f"patched with run {run} ({', '.join(how)})"
        return text.format(**values | {"rule": RULES.get(values.get("rule", "")), "patch": patch})

    @property
    def title(self) -> str:
        """The label with its unit, for an axis."""
        return self.label if self.unit in ("", "share") else f"{self.label} ({self.unit})"

    def written(self, value: float) -> str:
        if self.unit == "share":
            return f"{value:.0%}" if abs(value) >= 0.095 else f"{value:.1%}"
        return f"{value:.2f} {self.unit}".strip()

    @property
    def per_head(self) -> str:
        """A query for this metric alone in $run, which is far quicker than `head_metrics`."""
        f = self.figures
        picked = "".join(f" AND {key} = ${key}" for key in self.keys)
        return (
            f"SELECT\n    run, layer, head, {f.value}::DOUBLE AS value, {f.stderr} AS stderr,\n"
            f"    {f.ci_low} AS ci_low, {f.ci_high} AS ci_high, {f.baseline} AS baseline, {f.n} AS n\n"
            f"FROM {self.source}\nWHERE run = $run{picked} AND isfinite({f.value})"
        )

    @property
    def per_sequence(self) -> str | None:
        """A query for run, layer, head, seq, value, and n, which says how much a value rests on."""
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
    """Metrics that one pass over a source gives."""

    title: str
    source: str  # what follows FROM: a row per run, head and value of the keys
    metrics: list[Metric]

    @property
    def branch(self) -> str:
        """Its rows of `head_metrics`."""
        names = ["'" + KEY.sub(r"' || \1 || '", metric.name) + "'" for metric in self.metrics]
        columns = {"metric": [name.removeprefix("'' || ").removesuffix(" || ''") for name in names]}
        columns |= {name: [vars(metric.figures)[name] for metric in self.metrics] for name in vars(Figures(""))}
        select = ", ".join(f"{_one_each(each)} AS {name}" for name, each in columns.items())
        return f"SELECT run, layer, head, {select}\nFROM {self.source}"


def _one_each(expressions: list[str]) -> str:
    return expressions[0] if len(set(expressions)) == 1 else f"unnest([{', '.join(expressions)}])"
