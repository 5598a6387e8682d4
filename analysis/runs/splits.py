"""Training and test sequences that share no document."""

from dataclasses import dataclass

from attnwh.analysis.runs.means import documents
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError, note

FOLDS = 5
# The test sequences whose text, or whose document of the same corpus, is trained on.
SEEN = """
    WITH trained AS (SELECT text, doc FROM sequences WHERE run = $1 AND seq IN (SELECT unnest($2)))
    SELECT seq FROM sequences
    WHERE run = $3 AND seq IN (SELECT unnest($4))
        AND (text IN (SELECT text FROM trained)
            OR $5 AND doc IN (SELECT doc FROM trained WHERE doc NOT LIKE '(seq %'))"""


@dataclass(frozen=True)
class Split:
    run: Run
    docs: dict[int, int]  # by seq


def split(session: Session, run: Run, for_test: bool, whole: bool) -> Split:
    """A run's training or test sequences: every fifth document is held out, unless the `whole` run is one side."""
    docs = documents(session, run)
    if not whole and max(docs.values()) < FOLDS:
        raise AttnwhError(
            f"Run {run.name!r} has fewer than {FOLDS} documents, so none can be held out. Give --test-run."
        )
    return Split(run, {seq: doc for seq, doc in docs.items() if whole or (doc % FOLDS == 0) == for_test})


def unseen(session: Session, train: Split, test: Split) -> Split:
    """The test sequences that are not trained on.

    Within one run all stay: its split is by document already, and a few texts, such as "Thanks.", recur in any real
    corpus.
    """
    sides = [train.run.name, list(train.docs), test.run.name, list(test.docs), train.run.corpus == test.run.corpus]
    seen = {row["seq"] for row in session.rows(SEEN, sides)}
    if len(seen) > len(test.docs) / 4:
        raise AttnwhError(
            f"{len(seen)} of the {len(test.docs)} test sequences are also trained on. Test on other text."
        )
    if not seen or train.run == test.run:
        return test
    note(f"{len(seen):,} test sequences share their text or document with the training set, and are not scored.")
    return Split(test.run, {seq: doc for seq, doc in test.docs.items() if seq not in seen})


def test_run(session: Session, run: Run, name: str | None) -> Run:
    other = session.folder.run(name or run.name)
    configured = {each.config_hash for each in (run, other)} - {None}
    if other.model_hash != run.model_hash or len(configured) > 1:
        raise AttnwhError(
            f"--test-run {other.name} is of another model than {run.name}. Ingest it with the same --model."
        )
    return other
