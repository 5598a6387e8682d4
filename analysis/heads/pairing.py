"""Whether a head of one run may be taken for the head of the same number in another."""

from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError


def require_paired_heads(session: Session, a: Run, b: Run) -> None:
    if problem := session.rows("FROM internal.why_heads_unpaired(?, ?)", [a.name, b.name])[0]["problem"]:
        raise AttnwhError(problem)
