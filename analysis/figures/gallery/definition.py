"""A figure as data: its query, and how to draw the rows."""

import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from attnwh.analysis.figures.gallery.charts import Chart, Rows
from attnwh.analysis.figures.gallery.remedies import FRESH, Remedy
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.queries.library import literal
from attnwh.support import Row

PARAMETER = re.compile(r"\$([a-z]\w*)")


@dataclass(frozen=True)
class Definition:
    name: str
    title: str
    source: str  # where the papers have it
    caption: str
    sql: str  # takes what `Scope.parameter` gives. One that takes $run, and not $runs, is repeated for each run
    draw: Callable[[Rows], Chart]
    remedy: Remedy = FRESH  # what fills it in
    needs_weights: bool = False
    needs_shares: bool = False  # which effective attention's weights are not
    needs_square: bool = False  # attention within one text, which cross-attention is not
    reads: str | None = None  # a view or macro that an older export lacks
    reshaped: Callable[[list[Row]], list[Row]] = list  # the query's rows as `draw` reads them

    def query(self, scope: Scope) -> tuple[str, dict[str, object]] | None:
        """The statement and its parameters, or None if no run could answer it."""
        sql = textwrap.dedent(self.sql).strip()
        names = set(PARAMETER.findall(sql))
        able = (run for run in scope.runs if not (self.needs_shares and run["kind"] == "effective"))
        able = (run for run in able if not (self.needs_square and run["stack"] == "cross"))
        runs = [run["run"] for run in able if not (self.needs_weights and run["weights_problem"])]
        runs = [run for run in runs if all(scope.parameter(name, run) for name in names & {"src_span", "mass"})]
        if not runs or not scope.has(self.reads):
            return None
        if "run" not in names:
            return sql, {name: scope.parameter(name, runs[0]) for name in names}
        parts = [PARAMETER.sub(rf"$\g<1>_{number}", sql) for number in range(len(runs))]
        values = {f"{name}_{number}": scope.parameter(name, run) for number, run in enumerate(runs) for name in names}
        return parts[0] if len(parts) == 1 else "\nUNION ALL\n".join(f"({part})" for part in parts), values


def written_out(sql: str, parameters: Mapping[str, object]) -> str:
    """The statement as it can be pasted into a shell."""

    def written(value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return literal(value) if isinstance(value, str) else "NULL" if value is None else str(value)

    return PARAMETER.sub(lambda match: written(parameters[match[1]]), sql)
