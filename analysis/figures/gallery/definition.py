"""A figure as data: its query, and how to draw the rows."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from attnwh.analysis.figures.gallery.charts import Chart, Rows
from attnwh.analysis.figures.gallery.remedies import FRESH, Remedy
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.queries.library import PARAMETER
from attnwh.support import Row


@dataclass(frozen=True)
class Definition:
    name: str
    title: str
    source: str  # where it was published, or what it is for
    caption: str
    sql: str  # takes what `Scope.parameter` gives. One that takes $run, and not $runs, is repeated for each run
    draw: Callable[[Rows], Chart]
    remedy: Remedy = FRESH  # what fills it in
    needs_weights: bool = False
    needs_shares: bool = False  # which effective attention's weights are not
    needs_square: bool = False  # attention within one text, which cross-attention is not
    reads: str | None = None  # a view or macro that an older export lacks
    reshaped: Callable[[list[Row]], list[Row]] = list  # the query's rows as `draw` reads them

    def unmet(self, run: Row) -> dict[str, str]:
        """The needs that a run does not meet, each with the trait of the run that is why."""
        lacking = {
            "weights": self.needs_weights and run["stored"] != "all" and run["stored"],
            "square": self.needs_square and run["stack"] == "cross" and run["stack"],
            "shares": self.needs_shares and run["kind"] == "effective" and run["kind"],
        }
        return {need: trait for need, trait in lacking.items() if trait}

    def query(self, scope: Scope) -> tuple[str, dict[str, object]] | None:
        """The statement and its parameters, or None if no run could answer it."""
        sql = textwrap.dedent(self.sql).strip()
        names = set(PARAMETER.findall(sql))
        runs = [run["run"] for run in scope.runs if not self.unmet(run)]
        runs = [run for run in runs if all(scope.parameter(name, run) for name in names & {"src_span", "mass"})]
        if not runs or not scope.has(self.reads):
            return None
        if "run" not in names:
            return sql, {name: scope.parameter(name, runs[0]) for name in names}
        parts = [PARAMETER.sub(rf"$\g<1>_{number}", sql) for number in range(len(runs))]
        values = {f"{name}_{number}": scope.parameter(name, run) for number, run in enumerate(runs) for name in names}
        return parts[0] if len(parts) == 1 else "\nUNION ALL\n".join(f"({part})" for part in parts), values
