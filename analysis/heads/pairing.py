"""Checks that the heads with the same number in two runs correspond, so that they can be compared one to one."""

from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError


def require_paired_heads(session: Session, a: Run, b: Run) -> None:
    problem = session.rows("FROM internal.why_heads_unpaired(?, ?)", [a.name, b.name])[0]["problem"]
    if problem:
        raise AttnwhError(problem)
