"""Telling the user about the runs that do not meet a relation's needs: as notes on a query, or as a refusal."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from attnwh.queries.library import entries
from attnwh.queries.needs.declared import RunNeed, required_among
from attnwh.queries.needs.reading import QueryReads
from attnwh.queries.quoting import run_among
from attnwh.queries.session import Session
from attnwh.schema.table import Table
from attnwh.support import AttnwhError

# The first words of a note. The first is for a run that is left out altogether. The second is for a run that the
# relation accepts, but for which some values, some rows or even all rows cannot be given.
LEFT_OUT = "Left out of"
INCOMPLETE = "Rows or values are missing from"
# What `unmet_reasons` gave, by the needs and the runs that it was asked about.
Reasons = dict[tuple[tuple[RunNeed, ...], frozenset[str] | None], dict[str, str]]


def notes(
    session: Session, reads: QueryReads, runs: Collection[str] | None = None, known: Reasons | None = None
) -> list[str]:
    """Return a line for each run and reason that a query leaves out, among `runs` or else those that it selects.

    A caller with many queries can pass the same `known` each time, to have each reason looked up once.
    """
    known = {} if known is None else known

    def reasons(needs: tuple[RunNeed, ...], selected: Collection[str] | None) -> dict[str, str]:
        key = needs, None if selected is None else frozenset(selected)
        if key not in known:
            known[key] = unmet_reasons(session, needs, selected)
        return known[key]

    relations_by_cause = defaultdict(set)
    with suppress(AttnwhError):  # if the warehouse cannot be read, the query itself says why
        for relation, filtered_runs in _distinct(reads):
            entry = entries()[relation]
            selected = filtered_runs if runs is None else runs
            needs_by_name = {entry.name: entry.listed_needs}
            for column in reads.columns & entry.column_needs.keys():
                needs_by_name[f"{entry.name}.{column}"] = list(entry.column_needs[column])
            for name, needs in needs_by_name.items():
                filled = tuple(need.for_relation(entry.name) for need in needs)
                required = required_among(filled)
                for run, reason in reasons(filled, selected).items():
                    opening = LEFT_OUT if run in reasons(required, selected) else INCOMPLETE
                    relations_by_cause[run, reason, opening].add(name)
    return [
        f"{opening} {', '.join(sorted(names))}: {reason}"
        for (_, reason, opening), names in sorted(relations_by_cause.items())
    ]


def _distinct(reads: QueryReads) -> set[tuple[str, frozenset[str] | None]]:
    """Return each relation that is read, with the runs that are selected from it, or None for all runs."""
    found: set[tuple[str, frozenset[str] | None]] = set()
    for reference in reads.references:
        runs = reference.filters.get("run")
        found.add((reference.name, None if runs is None else frozenset(map(str, runs))))
    return found


def refusals(session: Session, reads: QueryReads, runs: Collection[str]) -> dict[str, str]:
    """Return the runs for which one of the macros that a query calls would raise an error, each with its message."""
    needs = [need for reference in reads.references for need in entries()[reference.name].refusing_needs]
    return unmet_reasons(session, needs, runs)


def require(session: Session, run: str, needs: Sequence[RunNeed]) -> None:
    """Raise an error for the first of these needs that a run does not meet."""
    for reason in unmet_reasons(session, needs, [run]).values():
        raise AttnwhError(reason)


def require_for(session: Session, run: str, relation: Table | str) -> None:
    """Refuse to analyse a run that would be left out of the relation which holds the result."""
    reason = reason_for(session, run, relation if isinstance(relation, str) else relation.name)
    if reason is not None:
        raise AttnwhError(reason)


def reason_for(session: Session, run: str, relation: str) -> str | None:
    """Return why a relation can have no rows for a run, or None if it can have some."""
    needs = required_among(entries()[relation].needs)
    return unmet_reasons(session, needs, [run]).get(run)


def unmet_reasons(session: Session, needs: Sequence[RunNeed], runs: Collection[str] | None) -> dict[str, str]:
    """Return the message of the first unmet need for each of `runs` that has one. None stands for all runs."""
    if not needs:
        return {}
    reasons = ", ".join(need.reason_if_unmet for need in needs)
    condition = session.sound_rows() if runs is None else f"{session.sound_rows(runs)} AND {run_among(runs)}"
    rows = session.rows(f"SELECT run, [{reasons}] AS reasons FROM main.runs WHERE {condition} ORDER BY run")
    found: dict[str, str] = {}
    for place, need in enumerate(needs):
        suspects = {row["run"]: row["reasons"][place] for row in rows if row["reasons"][place]}
        suspects = {run: reason for run, reason in suspects.items() if run not in found}
        if suspects and need.affected:
            affected = session.rows(f"SELECT DISTINCT run FROM ({need.affected}) WHERE {run_among(suspects)}")
            suspects = {row["run"]: suspects[row["run"]] for row in affected}
        found |= suspects
    return found
