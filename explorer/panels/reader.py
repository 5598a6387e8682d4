"""How a panel asks: the statement that it runs is the one that it shows."""

import threading
from dataclasses import dataclass, field

import pyarrow as pa

from attnwh.analysis.figures.gallery.scope import RUNS
from attnwh.queries.library import written_out
from attnwh.queries.session import Session
from attnwh.schema import Head
from attnwh.schema.heads import without_codes
from attnwh.support import AttnwhError, Row, unknown


@dataclass
class Answer:
    table: pa.Table | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Reader:
    session: Session
    answers: dict[str, Answer] = field(default_factory=dict)  # by statement. Readers of the same files may share them

    def panel(self, sql: str, **values: object) -> Row:
        statement = written_out(sql.strip(), values)
        return {"sql": statement, "rows": self.session.rows(statement)}

    def rows(self, sql: str, **values: object) -> list[Row]:
        return list(self.panel(sql, **values)["rows"])

    def kept(self, statement: str) -> pa.Table:
        """The answer to a statement that is worth keeping. Whoever asks while it runs waits for that."""
        answer = self.answers.setdefault(statement, Answer())
        with answer.lock:
            if answer.table is None:
                answer.table = self.session.table(statement)
            return answer.table

    def has_kept(self, statement: str) -> bool:
        return self.answers.get(statement, Answer()).table is not None

    def run(self, name: str) -> Row:
        """What `scope.RUNS` says of a run."""
        if not (rows := self.kept(written_out(RUNS, {"runs": [name]})).to_pylist()):
            raise unknown("run", name, self.session.table("SELECT run FROM runs")[0].to_pylist(), "ls")
        return dict(rows[0])

    def heads(self, run: str) -> dict[str, Head]:
        query = written_out("SELECT name, layer, head FROM heads WHERE run = $run ORDER BY layer, head", self.run(run))
        return {row["name"]: (row["layer"], row["head"]) for row in self.kept(query).to_pylist()}

    def head(self, run: str, name: str) -> Head:
        heads = self.heads(run)
        if (name := without_codes(name)) not in heads:
            raise AttnwhError(
                f"Run {run} has no head {name!r}. Give one as layer-head or, from 0, as L7H9: "
                f"from {next(iter(heads))} to {next(reversed(heads))}, among those in the relation `heads`."
            )
        return heads[name]
