"""Telling the user when a query's answer lacks a run: the rows of `left_out` that bear on it."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from attnwh.queries.library import entries, literal
from attnwh.queries.session import Parameters, Session
from attnwh.queries.stored_intervals import ESTIMATES
from attnwh.support import AttnwhError, Row

# These can lack figures of any run. The others lack only those of a `partial` run, which is quicker to find.
OF_ANY_RUN = {"lookback", "span_ranking", "attention_budget", *ESTIMATES}
RUNS = """
    SELECT run, (stored, sources, stack, level) != ('all', 'all', 'encoder', 'word') OR kind = 'effective' AS partial
    FROM runs WHERE {}"""
VIEWS = "SELECT sql FROM duckdb_views() WHERE NOT internal AND lower(view_name) IN ({})"  # a parameter imports pandas
REASONS = """
    SELECT list(relation ORDER BY relation) AS relations, run, reason
    FROM left_out WHERE run IN ({}) GROUP BY run, reason ORDER BY run, reason"""
# Planning `left_out` takes a while, and a report asks for each figure. So each session keeps its last answer.
_last: WeakKeyDictionary[Session, tuple[object, list[Row]]] = WeakKeyDictionary()


def notes(session: Session, query: str, parameters: Parameters = None, about: Collection[str] = ()) -> list[str]:
    """One line for each run and reason: for the runs that the query is `about`, or else seems to be."""
    with suppress(AttnwhError):  # the query itself will say what is wrong, and an older export has no `left_out`
        relations = sorted(name for name in _read_by(session, query) if f"'{name}'" in entries()["left_out"].sql)
        rows = session.rows(RUNS.format(session.sound_rows())) if relations else []
        runs = {row["run"]: row["partial"] or not OF_ANY_RUN.isdisjoint(relations) for row in rows}
        if partial := [run for run in about or _picked(query, parameters, runs) if runs.get(run)]:
            lines = []
            for row in _reasons(session, partial):
                if named := [name for name in row["relations"] if name in relations]:
                    lines.append(f"Left out of {', '.join(named)}: {row['reason']}")
            return lines
    return []


def _reasons(session: Session, runs: list[str]) -> list[Row]:
    key = session.check(), runs
    if session not in _last or _last[session][0] != key:
        _last[session] = key, session.rows(REASONS.format(", ".join(map(literal, runs))))
    return _last[session][1]


def _picked(query: str, parameters: Parameters, runs: Collection[str]) -> Collection[str]:
    """The runs that a query plainly picks, or all."""
    given = list(parameters.values()) if isinstance(parameters, Mapping) else parameters
    named = set(re.findall(r"'([^']*)'", f"{query} {given}")).intersection(runs)
    return named if named and not re.search(r"!=|<>|\b(not(?!\s+null)|or|like)\b", query.lower()) else runs


def _read_by(session: Session, query: str) -> set[str]:
    """The relations that a query names, directly or through the user's own views."""
    found, texts = set[str](), [query]
    while texts:
        text = texts.pop().lower()
        as_column = set() if re.search(r'(from|join)\s+(\w+\.)*"?attention\b', text) else {"attention"}
        names = set(re.findall(r"\w+", text)) - as_column - found
        found |= names
        if own := sorted(names - entries().keys()):
            texts += [row["sql"] for row in session.rows(VIEWS.format(", ".join(map(literal, own))))]
    return found
