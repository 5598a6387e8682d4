"""Training and test sequences that share no document."""

from dataclasses import dataclass

from attnwh.analysis.runs.means import documents
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError, note

FOLDS = 5
CUTS = ("unit", "window", "pair")
# The test sequences whose text or document is trained on. Documents of one name are the same if the corpora are ($5),
# or if they share a text. The pieces of a line or row are named after its file, however that was typed.
SEEN = """
    WITH named AS (
        SELECT run, seq, text, if(starts_with(doc, corpus || ', '), replace(doc, corpus, ''), doc) AS doc
        FROM sequences JOIN runs USING (run)
    ),
    trained AS (FROM named WHERE run = $1 AND seq IN (SELECT unnest($2))),
    tested AS (FROM named WHERE run = $3 AND seq IN (SELECT unnest($4))),
    shared AS (SELECT doc FROM trained WHERE $5 UNION SELECT doc FROM trained JOIN tested USING (doc, text))
    SELECT seq FROM tested
    WHERE text IN (SELECT text FROM trained) OR doc IN (FROM shared WHERE doc NOT LIKE '(seq %')"""

# Those with most of their trigrams trained on: where the runs were cut differently, no text need be the same.
RECUT = """
    WITH trigrams AS (
        SELECT run, seq, hash(lower(form), lead(lower(form)) OVER words, lead(lower(form), 2) OVER words) AS trigram
        FROM (SELECT DISTINCT ON (run, seq, word) run, seq, word, form FROM words WHERE run IN ($1, $3) AND word > 0)
        WINDOW words AS (PARTITION BY run, seq ORDER BY word)
        QUALIFY lead(word, 2) OVER words IS NOT NULL
    )
    SELECT seq FROM trigrams
    WHERE run = $3 AND seq IN (SELECT unnest($4))
    GROUP BY seq
    HAVING count(*) / 2
        < count_if(trigram IN (SELECT trigram FROM trigrams WHERE run = $1 AND seq IN (SELECT unnest($2))))"""


@dataclass(frozen=True)
class Split:
    run: Run
    docs: dict[int, int]  # by seq


def split(session: Session, run: Run, for_test: bool, whole: bool) -> Split:
    """A run's training or test sequences: every fifth document is held out, unless the `whole` run is one side."""
    docs = documents(session, run)
    if not whole and len({doc % FOLDS == 0 for doc in docs.values()}) < 2:
        raise AttnwhError(
            f"Run {run.name!r} has fewer than {FOLDS} documents, or too many were skipped, so none can be held out. "
            "Give --test-run."
        )
    return Split(run, {seq: doc for seq, doc in docs.items() if whole or (doc % FOLDS == 0) == for_test})


def unseen(session: Session, train: Split, test: Split) -> Split:
    """The test sequences that are not trained on.

    Within one run all stay: its split is by document already, and a few texts, such as "Thanks.", recur in any real
    corpus. If over a quarter are trained on, that is an error.
    """
    sides = [train.run.name, list(train.docs), test.run.name, list(test.docs), train.run.has_corpus_of(test.run)]
    seen = {row["seq"] for row in session.rows(SEEN, sides)}
    if any((train.run.settings.get(cut) or None) != (test.run.settings.get(cut) or None) for cut in CUTS):
        seen |= {row["seq"] for row in session.rows(RECUT, sides[:4])}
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
    if not other.has_model_of(run):
        raise AttnwhError(
            f"--test-run {other.name} is of another model than {run.name}. Ingest it with the same --model."
        )
    if (other.stack, other.settings.get("mask")) != (run.stack, run.settings.get("mask")):
        raise AttnwhError(f"--test-run {other.name} has another --stack or --mask than {run.name}. Use --like.")
    return other
