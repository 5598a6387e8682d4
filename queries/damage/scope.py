"""Finding the runs that a query reads, so that among many runs the others are neither checked nor listed.

The query's syntax gives a guess: the runs that it names. DuckDB's planner then has to confirm the guess. The query is
planned with a branch in every table that stands for all other runs, and if no such branch is left in the plan, no row
of those runs can affect the answer. If one is left, every run is checked and read as usual.
"""

import re
from collections.abc import Callable, Collection

import duckdb

from attnwh.queries import syntax
from attnwh.queries.catalog import Connection
from attnwh.queries.damage.branches import UNCHECKED
from attnwh.queries.damage.checking import CheckedFiles, Checker
from attnwh.queries.library import entries, relations_passed_to
from attnwh.queries.safety.audit import TABLE_FUNCTIONS
from attnwh.queries.syntax import Parameters
from attnwh.schema.tables import RUNS, TABLES

MANY_RUNS = 16  # with fewer, checking them all takes less time than planning a query twice


def check_what_is_read(
    con: Connection,
    query: str,
    parameters: Parameters,
    checker: Checker,
    mark_unchecked_runs: Callable[[CheckedFiles], None],
) -> CheckedFiles:
    """Check the files that a SELECT can read. `mark_unchecked_runs` adds the other runs' branch to `con`'s views."""
    runs = _guess_runs(con, query, parameters, checker.folder.run_names())
    checked = checker.check(runs)
    if runs is None:
        return checked
    mark_unchecked_runs(checked)
    tables = _tables_read_for_other_runs(con, query, parameters)
    if not tables:
        return checked
    if tables == {RUNS.name}:
        with_other_rows = checker.check(runs, all_rows=True)
        if checker.is_current(checked):  # the plan may rest on which tables these runs have rows in
            return with_other_rows
    return checker.check(None)


def _guess_runs(con: Connection, query: str, parameters: Parameters, runs: Collection[str]) -> set[str] | None:
    """Return those of `runs` that a SELECT names, and so seems to read. None means that it reads all of them."""
    if len(runs) < MANY_RUNS:
        return None
    direct = syntax.analyse(con, query, parameters).references
    passed = [each for call in direct if call.name in entries() for each in relations_passed_to(call)]
    named: set[str] = set()
    reads_runs_only = True
    for reference in [*direct, *passed]:
        if reference.name in TABLE_FUNCTIONS:
            continue
        if reference.name not in entries():  # it may be a pipe, which planning twice would consume
            return None
        if reference.name != RUNS.name:
            reads_runs_only = False
        values = [*reference.filters.get("run", ()), *reference.arguments.values()]
        named.update(value for value in values if isinstance(value, str) and value in runs)
    return named if named or reads_runs_only else None


def _tables_read_for_other_runs(con: Connection, query: str, parameters: Parameters) -> set[str]:
    """Plan a SELECT on a connection whose views mark the unchecked runs. Return the tables whose mark is left."""
    try:
        plans = con.execute(f"EXPLAIN (FORMAT json) {query}", parameters).fetchall()
    except duckdb.Error:  # running the query will report that
        return {table.name for table in TABLES}
    return set(re.findall(rf"{UNCHECKED}(\w+)", repr(plans)))
