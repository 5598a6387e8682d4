"""Splits a probe's sequences into training and test sets that share no document."""

from dataclasses import dataclass

from attnwh.analysis.runs.means import documents
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError, counted_as, note

FOLDS = 5  # every fifth document is held out
CUTS = ("unit", "window", "pair")  # the settings that decide how a corpus is cut into sequences
# In both queries, $1 and $2 are the training run and its seqs, and $3 and $4 are the test run and its seqs.
# This one finds the test sequences whose text or document is also in the training set. Two documents with the same name
# count as one if the runs have the same corpus ($5), or if they share a text. A document's name may start with the
# corpus's path, which is removed, since the same path can be typed in several ways.
SAME_TEXT_OR_DOCUMENT = """
    WITH named AS (
        SELECT run, seq, text, if(starts_with(doc, corpus || ', '), replace(doc, corpus, ''), doc) AS doc
        FROM sequences JOIN runs USING (run)
    ),
    trained AS (FROM named WHERE run = $1 AND seq IN (SELECT unnest($2))),
    tested AS (FROM named WHERE run = $3 AND seq IN (SELECT unnest($4))),
    shared AS (SELECT doc FROM trained WHERE $5 UNION SELECT doc FROM trained JOIN tested USING (doc, text))
    SELECT seq FROM tested
    WHERE text IN (SELECT text FROM trained) OR doc IN (FROM shared WHERE doc NOT LIKE '(seq %')"""

# This one finds the test sequences with more than half of their trigrams in the training set. It is for runs that cut a
# corpus differently, and so can overlap without having any whole text in common.
MOSTLY_SAME_TRIGRAMS = """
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
    docs: dict[int, int]  # maps each seq of this side to its document's number


def split(session: Session, run: Run, *, for_test: bool, whole: bool) -> Split:
    """A run's test sequences, which are every fifth document, or its training sequences. With `whole`, all of them."""
    docs = documents(session, run)
    if not whole and len({doc % FOLDS == 0 for doc in docs.values()}) < 2:
        raise AttnwhError(
            f"Run {run.name!r} has fewer than {FOLDS} documents, or too many were skipped, so none can be held out. "
            "Give --test-run."
        )
    return Split(run, {seq: doc for seq, doc in docs.items() if whole or (doc % FOLDS == 0) == for_test})


def unseen(session: Session, train: Split, test: Split) -> Split:
    """Remove the test sequences that are also in the training set. It is an error if more than a quarter are."""
    parameters = [train.run.name, list(train.docs), test.run.name, list(test.docs), train.run.has_corpus_of(test.run)]
    seen = {row["seq"] for row in session.rows(SAME_TEXT_OR_DOCUMENT, parameters)}
    if any((train.run.settings.get(cut) or None) != (test.run.settings.get(cut) or None) for cut in CUTS):
        seen |= {row["seq"] for row in session.rows(MOSTLY_SAME_TRIGRAMS, parameters[:4])}
    if len(seen) > len(test.docs) / 4:
        raise AttnwhError(
            f"{len(seen)} of the {len(test.docs)} test sequences are also trained on. "
            "Give --test-run a run over different text."
        )
    if seen:
        note(f"The test leaves out {counted_as(len(seen), 'sequence')} whose text or document is in the training set.")
    return Split(test.run, {seq: doc for seq, doc in test.docs.items() if seq not in seen})


def test_run(session: Session, run: Run, name: str | None) -> Run:
    """The run that --test-run names, which must have the same model as `run`. By default it is `run` itself."""
    other = session.folder.run(name or run.name)
    if not other.has_model_of(run):
        raise AttnwhError(
            f"--test-run {other.name} has a different model from {run.name}. Ingest it with the same --model."
        )
    if (other.stack, other.settings.get("mask")) != (run.stack, run.settings.get("mask")):
        raise AttnwhError(
            f"--test-run {other.name} has another --stack or --mask than {run.name}. Ingest it with --like {run.name}."
        )
    return other
