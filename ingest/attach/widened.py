"""Finding the spans that start or end inside a word.

Attention is stored by word, so the span views widen such a span to include the whole word.
"""

from collections.abc import Collection
from dataclasses import dataclass

from attnwh.queries.session import Session
from attnwh.schema import Run

WIDENED = """
    WITH edges AS (
        SELECT seq, name, char_start, char_end, unnest([char_start, char_end]) AS edge
        FROM spans
        WHERE run = $run AND name IN (SELECT unnest($names))
    ),
    seen AS (SELECT seq, form, char_start, char_end FROM words WHERE run = $run AND word > 0 AND idx IS NOT NULL)
    SELECT
        count(DISTINCT (edges.seq, name, edges.char_start, edges.char_end)) AS count,
        min({seq: edges.seq, edge: edge, name: name, word: form}) AS first
    FROM edges
    ASOF JOIN seen ON edges.seq = seen.seq AND edge > seen.char_start
    WHERE edge < seen.char_end"""


@dataclass(frozen=True)
class Widened:
    """How many spans the span views widen, and a description of the first."""

    count: int
    example: str

    def __str__(self) -> str:
        spans = "1 span starts or ends" if self.count == 1 else f"{self.count:,} spans start or end"
        return f"{spans} inside a word, so the span views include the whole word. The first: {self.example}."


def widened(session: Session, run: Run, names: Collection[str]) -> Widened | None:
    """Look for spans with these names that cover only part of a word. Returns None if the run has none."""
    if run.level != "word":
        return None
    (row,) = session.rows(WIDENED, {"run": run.name, "names": list(names)})
    first = row["first"]
    if not first:
        return None
    return Widened(row["count"], f"{first['name']} in seq {first['seq']}, in the word {first['word']!r}")
