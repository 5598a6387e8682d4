"""Training and test sequences that share no document."""

from dataclasses import dataclass

from attnwh.analysis.means import documents
from attnwh.queries.session import Session
from attnwh.schema.errors import AttnwhError
from attnwh.schema.folder import Run

FOLDS = 5
SEEN = """
    WITH trained AS (SELECT seq, text FROM sequences WHERE run = $1 AND seq IN (SELECT unnest($2)))
    SELECT seq, (seq, text) IN (SELECT (seq, text) FROM trained) AS same
    FROM sequences WHERE run = $3 AND seq IN (SELECT unnest($4)) AND text IN (SELECT text FROM trained)"""


@dataclass(frozen=True)
class Split:
    run: Run
    docs: dict[int, int]  # by seq


def split(session: Session, run: Run, for_test: bool, whole: bool) -> Split:
    """Every fifth document is held out."""
    docs = documents(session, run)
    if not whole and max(docs.values()) < FOLDS:
        raise AttnwhError(
            f"Run {run.name!r} has fewer than {FOLDS} documents, so none can be held out. Give --test-run."
        )
    return Split(run, {seq: doc for seq, doc in docs.items() if whole or (doc % FOLDS == 0) == for_test})


def unseen(session: Session, train: Split, test: Split) -> Split:
    """Without the very inputs that were trained on. A few texts, such as "Thanks.", recur in any real corpus."""
    seen = session.rows(SEEN, [train.run.name, list(train.docs), test.run.name, list(test.docs)])
    if len(seen) > len(test.docs) / 4:
        raise AttnwhError(
            f"{len(seen)} of the {len(test.docs)} test sequences are also trained on. Test on other text."
        )
    same = {row["seq"] for row in seen if row["same"]}
    return Split(test.run, {seq: doc for seq, doc in test.docs.items() if seq not in same})


def test_run(session: Session, run: Run, name: str | None) -> Run:
    other = session.folder.run(name or run.name)
    if other.model_hash != run.model_hash:
        raise AttnwhError(
            f"--test-run {other.name} is of another model than {run.name}. Ingest it with the same --model."
        )
    return other
