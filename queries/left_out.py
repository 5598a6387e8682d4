"""Telling the user when a query's answer lacks a run: the rows of `left_out` that bear on it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from attnwh.queries.library import entries
from attnwh.queries.session import Parameters, Session
from attnwh.support import AttnwhError

RUNS = "SELECT run, stored != 'all' OR sources != 'all' AS partial FROM runs"
OWN_VIEWS = "SELECT lower(view_name) AS name, sql FROM duckdb_views() WHERE NOT internal AND view_name NOT IN ?"
BEARING = """
    SELECT string_agg(relation, ', ' ORDER BY relation) AS relations, run, reason
    FROM left_out WHERE relation IN ? AND run IN ? GROUP BY run, reason ORDER BY run, reason"""


def notes(session: Session, query: str, parameters: Parameters = None) -> list[str]:
    """One line for each run and reason. A query that names some runs is taken to be about those."""
    with suppress(AttnwhError):  # the query itself will say what is wrong, and an older export has no `left_out`
        runs = {row["run"]: row["partial"] for row in session.rows(RUNS)}
        if any(runs.values()):
            given: Iterable[object] = parameters.values() if isinstance(parameters, Mapping) else parameters or ()
            named = set(re.findall(r"'([^']*)'", f"{query} {list(given)}")) & runs.keys()
            rows = session.rows(BEARING, [sorted(_read_by(session, query)), sorted(named or runs)])
            return [f"Left out of {row['relations']}: {row['reason']}" for row in rows]
    return []


def _read_by(session: Session, query: str) -> set[str]:
    """The relations that a query names, directly or through the user's own views."""
    views, found, texts = {row["name"]: row["sql"] for row in session.rows(OWN_VIEWS, [list(entries())])}, {""}, [query]
    while texts:
        names = set(re.findall(r'\b(?:from|join)\s+(?:\w+\.)*"?(\w+)', texts.pop().lower())) - found
        found |= names
        texts += [views[name] for name in names & views.keys()]
    return found
