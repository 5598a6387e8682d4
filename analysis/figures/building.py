"""From a definition to its figure or, where no run has the data, to the reasons and the remedy."""

from collections.abc import Collection

from more_itertools import flatten

from attnwh.analysis.figures.figure import Figure, described
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.analysis.figures.gallery.remedies import advice
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.runs.weights import problem
from attnwh.queries import left_out
from attnwh.queries.library import written_out
from attnwh.queries.session import Session
from attnwh.support import Row


def panel(definition: Definition, scope: Scope) -> Row:
    """A figure for a page or, without data, what to do about that."""
    if figure := build(definition, scope):
        return figure.panel()
    notes, command = absence(definition, scope)
    return described(definition) | {"notes": notes, "command": command}


def build(definition: Definition, scope: Scope) -> Figure | None:
    """Run a figure's query. Gives None if no run has the data."""
    if (query := definition.query(scope)) is None:
        return None
    data = scope.session.table(*query)
    if "value" in data.column_names:
        data = data.filter(data["value"].is_valid())
    if not len(data):
        return None
    drawn = set(data["run"].to_pylist())
    notes = []
    if absent := [run for run in scope.names if run not in drawn]:
        notes.append(f"No data for {', '.join(absent)}.")
    notes += _chosen_rows(scope, drawn)
    notes += _absent_forms(definition, scope)
    notes += _refusals(definition, scope.session, scope.runs)
    return Figure(definition, written_out(*query), data, notes, scope.names)


def absence(definition: Definition, scope: Scope) -> tuple[list[str], str | None]:
    """Of a figure without data: why the runs lack it, and a command that fills it in."""
    refused = {run["run"]: _refusals(definition, scope.session, [run]) for run in scope.runs}
    able = [run for run, reasons in refused.items() if not reasons]
    reasons = [*flatten(refused.values()), *_chosen_rows(scope, able), *_absent_forms(definition, scope)]
    if "$src_span" in definition.sql and not definition.query(scope):
        names = scope.session.table(
            "SELECT DISTINCT name FROM spans WHERE run IN ? ORDER BY 1 LIMIT 20", [scope.names]
        )[0]
        known = f" The spans are {', '.join(names.to_pylist())}." * bool(len(names))
        reasons.append(f"It needs two spans, with the first's rows, and their totals or all the weights.{known}")
    lacks, command = advice(definition.remedy, scope, able)
    return reasons + lacks, command


def _chosen_rows(scope: Scope, among: Collection[str]) -> list[str]:
    few = [run["run"] for run in scope.runs if run["chooses_rows"] and run["run"] in among]
    return [f"Over the rows chosen by --from-span or --from-last only: {', '.join(few)}."] if few else []


def _absent_forms(definition: Definition, scope: Scope) -> list[str]:
    notes = []
    for form in dict.fromkeys(scope.settings.form if "$forms" in definition.sql else ()):
        found = scope.session.rows("SELECT DISTINCT run FROM words WHERE run IN ? AND form = ?", [scope.names, form])
        if lacking := [run for run in scope.names if {"run": run} not in found]:
            notes.append(f"No data for the word {form!r} in {', '.join(lacking)}: a form must match exactly.")
    return notes


def _refusals(definition: Definition, session: Session, runs: list[Row]) -> list[str]:
    unmet = ((need, run["run"], trait) for run in runs for need, trait in definition.unmet(run).items())
    return [str(problem(session, *each)) for each in unmet] + left_out.notes(
        session, definition.sql, about=[run["run"] for run in runs]
    )
