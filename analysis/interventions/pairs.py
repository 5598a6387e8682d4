"""Pairing a clean and a corrupt run's sequences. A pair must line up token for token to be patched."""

from dataclasses import dataclass

from attnwh.analysis.interventions.row_order import check_order
from attnwh.analysis.interventions.task import Task
from attnwh.ingest.attach.widened import widened
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import AttnwhError, note

SPANS = "SELECT DISTINCT name FROM spans WHERE run = ?"
UNPLACED = "SELECT 1 FROM alignments WHERE run = ? AND token_starts IS NULL LIMIT 1"
PAIRS = """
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
        WHERE name = $span AND greatest(token_start, char_start) < least(token_end, char_end)
        UNION ALL
        -- Before format 7 a run did not store where its tokens lie, so there they are those of the span's words.
        SELECT run, seq, source_tokens, token
        FROM internal.token_cells JOIN span_words USING (run, seq, idx)
        WHERE name = $span AND (run, seq) IN (
            SELECT (run, seq) FROM alignments WHERE run IN ($a, $b) AND token_starts IS NULL
        )
    ),
    spanned AS (
        SELECT run, seq, list(DISTINCT token ORDER BY token) AS tokens
        FROM overlapped
        WHERE (token < source_tokens) = $in_source
        GROUP BY run, seq
    ),
    inputs AS (
        SELECT
            run, seq, truncated, type_ids, tokens, len(token_ids) AS size, source_tokens,
            if($scores_target, token_ids[source_tokens + 1 :], NULL) AS target,
            [place FOR id, place IN token_ids IF id = $mask] AS masks
        FROM sequences JOIN alignments USING (run, seq) LEFT JOIN spanned USING (run, seq)
        WHERE run IN ($a, $b)
    )
    SELECT seq, a.tokens, CASE
        WHEN seq >= $inputs THEN printf('the corrupt run had only %d inputs then', $inputs)
        WHEN b.size IS NULL THEN 'the corrupt run does not have it'
        WHEN a.truncated OR b.truncated THEN 'it is truncated'
        WHEN a.source_tokens != b.source_tokens
            THEN printf('its source has %d tokens, and the corrupt one %d', a.source_tokens, b.source_tokens)
        WHEN a.target != b.target THEN 'it has no answer, so its target is scored, and the corrupt one differs'
        WHEN a.size != b.size THEN printf('it has %d tokens, and its corrupt input %d', a.size, b.size)
        WHEN a.masks != b.masks THEN 'its mask is elsewhere in the corrupt input'
        WHEN a.type_ids != b.type_ids THEN 'its second segment starts elsewhere in the corrupt input'
        WHEN $span IS NOT NULL AND a.tokens IS NULL THEN 'it has no token in a span named ' || $span || $where
        WHEN a.tokens != b.tokens THEN 'its span ' || $span || ' has other tokens in the corrupt input'
    END AS reason
    FROM (FROM inputs WHERE run = $a) AS a
    LEFT JOIN (FROM inputs WHERE run = $b) AS b USING (seq)
    ORDER BY seq"""


@dataclass(frozen=True)
class Pairs:
    lined_up: dict[int, list[int] | None]  # for each seq that can be patched, the tokens to patch, or None for all
    left_out: dict[int, str]  # for each other seq, the reason


def pairs(session: Session, task: Task, corrupt: Run, span: str | None, *, in_source: bool) -> Pairs:
    """Pair each of a task's sequences with the one that has the same seq in the corrupt run."""
    clean = task.run
    _check_runs(clean, corrupt)
    if span is not None:
        _check_span(session, clean, span)
    mask = task.model.tokenizer.original.mask_token_id if task.answers and not task.network.causal else None
    side = "source" if in_source else "target"
    where = f" in the {side}, where this --part lies" if task.network.decodes else ""
    given = {"a": clean.name, "b": corrupt.name, "span": span, "mask": mask, "in_source": in_source, "where": where}
    given |= {"scores_target": task.network.decodes and not task.answers, "inputs": corrupt.inputs}
    rows = session.rows(PAIRS, given)
    rows = [row for row in rows if row["seq"] in task.docs]
    check_order(session, clean, corrupt, task.docs)
    found = Pairs(
        {row["seq"]: row["tokens"] for row in rows if not row["reason"]},
        {row["seq"]: row["reason"] for row in rows if row["reason"]},
    )
    if not found.lined_up:
        raise AttnwhError(
            f"No pair lines up. In seq {rows[0]['seq']}, {rows[0]['reason']}. "
            "A corrupt input must have as many tokens as its clean one, with some of them replaced."
        )
    return found


def _check_span(session: Session, clean: Run, span: str) -> None:
    names = session.table(SPANS, [clean.name])[0].to_pylist()
    if span not in names:
        known = f"Its spans are {', '.join(sorted(names)[:20])}." if names else "Add some with `attnwh annotate`."
        raise AttnwhError(f"Run {clean.name!r} has no span named {span!r} for --at. {known}")
    if session.rows(UNPLACED, [clean.name]) and (cut := widened(session, clean, [span])):
        raise AttnwhError(
            f"A span lies inside a word ({cut.example}), and the earlier attnwh that stored run {clean.name!r} "
            "did not record where its tokens lie. Ingest both runs again with --replace."
        )


def _check_runs(clean: Run, corrupt: Run) -> None:
    if len({(run.model_hash, run.stack, run.settings["mask"]) for run in (clean, corrupt)}) > 1:
        raise AttnwhError(
            f"Run {corrupt.name!r} has another model, --stack, --dtype or --mask than run {clean.name!r}. "
            f"Make it with `attnwh ingest --like {clean.name} --text-column ...`, or with another --template."
        )
    if len({run.settings.get("date") for run in (clean, corrupt)} - {None}) > 1:
        raise AttnwhError(
            f"The chat template printed another date in run {corrupt.name!r} than in run {clean.name!r}. "
            f"Ingest it again with --date {clean.settings['date']} --replace."
        )
    if clean.inputs != corrupt.inputs:
        note(
            f"Warning: the runs had {clean.inputs:,} and {corrupt.inputs:,} inputs. "
            "Check that each seq is the same row in both."
        )
