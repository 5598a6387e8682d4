"""The tokens that the spans of one name overlap."""

from attnwh.ingest.attach.widened import widened
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError

SPANS = "SELECT DISTINCT name FROM spans WHERE run = ?"
UNPLACED = "SELECT 1 FROM alignments WHERE run = ? AND token_starts IS NULL LIMIT 1"
# This defines `spanned`, which has the tokens of the spans named $span in the runs $a and $b.
SPANNED = """
    WITH placed AS (
        SELECT
            run, seq, source_tokens, generate_subscripts(token_starts, 1) - 1 AS token,
            unnest(token_starts) AS token_start, unnest(token_ends) AS token_end
        FROM alignments
        WHERE run IN ($a, $b)
    ),
    overlapped AS (
        SELECT run, seq, source_tokens, token
        FROM placed JOIN spans USING (run, seq)
        WHERE name = $span AND region IS NULL AND greatest(token_start, char_start) < least(token_end, char_end)
        UNION ALL
        -- Before format 7 a run did not store where its tokens lie, so there they are those of the span's words.
        SELECT run, seq, source_tokens, token
        FROM internal.token_cells JOIN span_words USING (run, seq, idx)
        WHERE name = $span AND (run, seq) IN (
            SELECT (run, seq) FROM alignments WHERE run IN ($a, $b) AND token_starts IS NULL
        )
        UNION ALL
        SELECT run, seq, source_tokens, token
        FROM (SELECT run, seq, unnest(positions) AS idx FROM spans WHERE run IN ($a, $b) AND name = $span)
        JOIN (FROM internal.token_cells WHERE run IN ($a, $b)) USING (run, seq, idx)
    ),
    spanned AS (
        SELECT run, seq, list(DISTINCT token ORDER BY token) AS tokens
        FROM overlapped
        WHERE (token < source_tokens) = $in_source
        GROUP BY run, seq
    )"""


def span_tokens(session: Session, run: Run, span: str, *, in_source: bool) -> dict[int, list[int]]:
    """Return the places of a span's tokens in each sequence that has any. `in_source` chooses a stack's side."""
    given = {"a": run.name, "b": run.name, "span": span, "in_source": in_source}
    return {row["seq"]: row["tokens"] for row in session.rows(f"{SPANNED} SELECT seq, tokens FROM spanned", given)}


def check_span(session: Session, run: Run, span: str, flag: str) -> None:
    names = session.table(SPANS, [run.name])[0].to_pylist()
    if span not in names:
        known = f"Its spans are {', '.join(sorted(names)[:20])}." if names else "Add some with `attnwh annotate`."
        raise AttnwhError(f"Run {run.name!r} has no span named {span!r} for {flag}. {known}")
    if session.rows(UNPLACED, [run.name]) and (cut := widened(session, run, [span])):
        raise AttnwhError(
            f"A span lies inside a word ({cut.example}), and the earlier attnwh that stored run {run.name!r} "
            "did not record where its tokens lie. Ingest it again with --replace, and any corrupt run too."
        )
