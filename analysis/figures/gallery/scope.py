"""What the figures are about: which runs, which words, which sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from attnwh.analysis.figures.settings import ScopeSettings
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, Row, unknown

# A sequence's label_name, or else its label. An export of release 1.0 has no such column.
LABEL = "list_any_value(list_reverse([*COLUMNS('^label(_name)?$')]))"
RUNS = """
SELECT
    run, model, corpus, kind, level, stored, layers, heads, sequences,
    weights_problem(run, stored) AS weights_problem,
    coalesce((settings->>'from_last') IS NOT NULL OR (settings->>'from_span') != '[]', false) AS chooses_rows
FROM runs
WHERE run IN ?
ORDER BY created, run"""

# The words whose frequency differs most between the labels, for its noise; with one label, the commonest.
TELLING_WORDS = r"""
WITH counted AS (
    SELECT form, count, share, count(DISTINCT label) OVER () AS labels FROM word_frequency WHERE run = $run
)
SELECT form
FROM counted
WHERE regexp_matches(form, '\pL')
GROUP BY form, labels
ORDER BY (max(share) - if(count(*) < labels, 0, min(share))) / sqrt(max(share)) DESC, sum(count) DESC, form
LIMIT 4"""


def chosen_runs(session: Session, names: Sequence[str]) -> list[Row]:
    session.begin(only=names)
    known = session.table("SELECT run FROM runs")[0].to_pylist()
    for name in names:
        if name not in known:
            raise unknown("run", name, known, "ls")
    if not known:
        raise AttnwhError("The warehouse has no runs. Make one with `attnwh ingest --model bert`.")
    rows = {row["run"]: row for row in session.rows(RUNS, [list(names or known)])}
    return [rows[name] for name in dict.fromkeys(names or rows)]


@dataclass
class Scope:
    session: Session
    settings: ScopeSettings

    @cached_property
    def runs(self) -> list[Row]:
        return chosen_runs(self.session, self.settings.run)

    @property
    def names(self) -> list[str]:
        return [run["run"] for run in self.runs]

    @cached_property
    def forms(self) -> list[str]:
        chosen = dict.fromkeys(self.settings.form) or [
            row["form"] for row in self.session.rows(TELLING_WORDS, {"run": self.names[0]})
        ]
        return list(chosen) or [""]

    def parameter(self, name: str, run: str) -> object:
        """The value of `$name` in a figure's SQL."""
        if name == "sep":
            query = "SELECT min(form) AS form FROM words WHERE run = ? AND special = 'sep'"
            return self.session.rows(query, [run])[0]["form"] or "[SEP]"
        if name == "forms":
            return self.forms
        return {"run": run, "runs": self.names, "seq": self.settings.seq}[name]
