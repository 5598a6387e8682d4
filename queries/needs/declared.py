"""Everything that a relation can need of a run, and the SQL that follows from it.

A run may lack weights, rows or a square matrix, and a relation then cannot be exact for it. So each relation names
its needs: a view or macro in its header, as `-- @needs all_rows, one_text`, and a stored table in `Table.needs`.
The view `left_out`, the notes on a query or figure, and the refusals of macros and analyses are all derived from those.

The SQL of a view or macro applies its needs with these placeholders. The first two read the columns of `runs`.

    $meets_needs     true for a run that has all that the relation needs
    $unmet_reason    the message for the first need that a run does not meet, or NULL
    $run_problem     in a macro with the parameter `run`: one row whose `problem` is that message, or NULL
    $is_word         with the need `words`: true for a row of `words` that is not a patch or a frame
    $checked_heads   in such a macro: the run's heads, or an error with that message
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from attnwh.queries.quoting import literal
from attnwh.schema.tables import TABLES


@dataclass(frozen=True)
class RunNeed:
    """One thing that a relation can need of a run."""

    summary: str  # completes "It needs ..." in `attnwh describe`
    unmet: str  # a condition on `runs` that is true for a run without it
    reason: str  # SQL over `runs` for a message that gives the cause and the remedy
    # If the row of `runs` cannot tell, a query for the runs that are affected. `unmet` then only saves running it.
    affected: str | None = None
    partial: bool = False  # whether a run without it only loses some rows or values, and so is not refused

    @property
    def reason_if_unmet(self) -> str:
        return f"CASE WHEN {self.unmet} THEN {self.reason} END"

    def for_relation(self, name: str) -> "RunNeed":
        """Return this need with `{relation}` and `{command}` filled in."""
        command = next((table.command for table in TABLES if table.name == name), "")
        affected = self.affected and self.affected.replace("{relation}", f"main.{name}")
        return RunNeed(self.summary, self.unmet, self.reason.replace("{command}", command), affected, self.partial)


def _message(text: str) -> str:
    """Return SQL for a message in which `{run}` and `{sources}` stand for those columns of `runs`."""
    return literal(text).replace("{run}", "' || runs.run || '").replace("{sources}", "' || runs.sources || '")


def _first_reason(needs: Iterable[RunNeed]) -> str:
    return "CASE " + " ".join(f"WHEN {need.unmet} THEN {need.reason}" for need in needs) + " END"


def _any_unmet(needs: Iterable[RunNeed]) -> str:
    return " OR ".join(f"({need.unmet})" for need in needs)


def _without_weights(flag: str) -> str:
    return _message(f"Run {{run}} was ingested with {flag}, and this needs its weights. Ingest it without that flag.")


FOCUS_ROWS = RunNeed(
    "a row for each head and word (no --no-focus)",
    "coalesce((runs.settings ->> 'no_focus') = 'true', false)",
    _message(
        "Run {run} was ingested with --no-focus, and this needs a row for each head and word. "
        "Ingest it with --no-attention instead."
    ),
)
STORED_WEIGHTS = RunNeed(
    "stored weights (no --no-attention)",
    "runs.stored = 'none'",
    f"if({FOCUS_ROWS.unmet}, {_without_weights('--no-focus')}, {_without_weights('--no-attention')})",
)
_SPARSE_REFUSAL = _message(
    "Run {run} was ingested with --min-weight or --top-k, and this needs all its weights. "
    "Ingest it without those flags."
)
ALL_WEIGHTS = RunNeed(
    "every weight (no --no-attention, --min-weight or --top-k)",
    "runs.stored != 'all'",
    f"if({STORED_WEIGHTS.unmet}, {STORED_WEIGHTS.reason}, {_SPARSE_REFUSAL})",
)
ALL_ROWS = RunNeed(
    "every row of the attention matrix (no --from-span or --from-last)",
    "runs.sources != 'all'",
    _message(
        "Run {run} was ingested with --from-span or --from-last ({sources}), and this needs all its rows. "
        "Ingest it without those flags."
    ),
)
SHARES = RunNeed(
    "weights that are shares of their row (no --kind effective)",
    "runs.kind = 'effective'",
    _message(
        "Run {run} has effective attention, which can be negative, and this needs weights that are shares of their "
        "row. Use another --kind."
    ),
)
ONE_TEXT = RunNeed(
    "attention within one text (no --stack cross)",
    "runs.stack = 'cross'",
    _message(
        "Run {run} has attention from a target to its source, and this needs attention within one text. "
        "Ingest it with --stack encoder or decoder."
    ),
)
WORD_LEVEL = RunNeed(
    "words as positions (no --level token)",
    "runs.level = 'token'",
    _message("Run {run} has --level token, and this needs words. Ingest it without that flag."),
)
TEXT_ALONE = RunNeed(
    "a run without images or sound",
    "runs.modality != 'text'",
    _message("Run {run} has patches or frames among its positions, and this needs words alone. Use a run of text."),
)
WORDS = RunNeed(
    "words, and has no rows for patches or frames",
    TEXT_ALONE.unmet,
    _message("Run {run} has patches or frames, which are not words, so they have no rows here. See `span_attention`."),
    partial=True,
)
_FOR_TIMING = (
    RunNeed(
        "attention from words to a sound",
        "runs.modality != 'audio' OR runs.stack != 'cross'",
        _message("Run {run} has no attention from words to a sound. Ingest a speech model with --stack cross."),
    ),
    WORD_LEVEL,
    FOCUS_ROWS,
)
_FOR_ALIGNING = (
    TEXT_ALONE,
    RunNeed(
        "attention from the second text to the first",
        "runs.stack = 'decoder'",
        _message("Run {run} has no attention from its target to its source. Ingest it with --stack cross."),
    ),
    WORD_LEVEL,
    ALL_ROWS,
    RunNeed(
        "every weight, unless the run has --stack cross",
        f"runs.stack != 'cross' AND {ALL_WEIGHTS.unmet}",
        ALL_WEIGHTS.reason,
    ),
    FOCUS_ROWS,
)
_UNTOTALLED_SPANS = "SELECT run FROM internal.span_pairs WHERE NOT totalled"

# By the names that relations use. Where a run lacks several, the first in this order is reported.
NEEDS = {
    "text_alone": TEXT_ALONE,
    "shares": SHARES,
    "stored_weights": STORED_WEIGHTS,
    "all_weights": ALL_WEIGHTS,
    "all_rows": ALL_ROWS,
    "one_text": ONE_TEXT,
    "word_level": WORD_LEVEL,
    "focus_rows": FOCUS_ROWS,
    "alignable_pairs": RunNeed(
        "; ".join(need.summary for need in _FOR_ALIGNING),
        _any_unmet(_FOR_ALIGNING),
        _first_reason(_FOR_ALIGNING),
        affected="SELECT run FROM internal.aligned_runs",  # a run without pairs has nothing to leave out
    ),
    "timed_words": RunNeed(
        "; ".join(need.summary for need in _FOR_TIMING),
        _any_unmet(_FOR_TIMING),
        _first_reason(_FOR_TIMING),
        affected="SELECT run FROM main.words WHERE t0 IS NOT NULL AND modality = 'text'",
    ),
    "all_words_timed": RunNeed(
        "words with times",
        "runs.modality = 'audio' AND runs.stack = 'cross'",
        _message(
            "Some or all of the words of run {run} have no times, and are not scored. Words get them from a TextGrid "
            "beside the sound, unless the row has another text or the words are generated."
        ),
        affected="SELECT run FROM main.words WHERE modality = 'text' AND special IS NULL AND t0 IS NULL",
        partial=True,
    ),
    "all_timed_rows": RunNeed(
        "every word's row (no --from-span or --from-last)",
        f"runs.modality = 'audio' AND runs.stack = 'cross' AND {ALL_ROWS.unmet}",
        _message(
            "Run {run} was ingested with --from-span or --from-last ({sources}), so only the words whose rows it keeps "
            "are scored. For all the words, ingest it without those flags."
        ),
        affected="SELECT run FROM main.words JOIN main.stored_sights USING (run, seq, idx) "
        "WHERE modality = 'text' AND t0 IS NOT NULL AND first_seen IS NULL AND window_tokens IS NULL",
        partial=True,
    ),
    "rows_of_patches": RunNeed(
        f"{ALL_ROWS.summary}; {SHARES.summary}",
        f"runs.modality = 'image' AND ({_any_unmet([ALL_ROWS, SHARES])})",
        _first_reason([ALL_ROWS, SHARES]),
    ),
    "placed_patches": RunNeed(
        "patches that each have a place in the picture",
        "runs.modality = 'image'",
        _message("Some of the image tokens of run {run} cannot be traced to one place, and so have no coordinates."),
        affected="SELECT run FROM main.words WHERE modality = 'image' AND special IS NULL AND x0 IS NULL",
        partial=True,
    ),
    "words": WORDS,
    "small_weights": RunNeed(
        "the small weights too (no --min-weight or --top-k)",
        "runs.stored = 'sparse'",
        _message(
            "Run {run} was ingested with --min-weight or --top-k, so its small weights have no rows. A sum of the "
            "other weights is too low, and their mean too high. For all the weights, ingest it without those flags."
        ),
        partial=True,
    ),
    "span_weights": RunNeed(
        "every weight, for spans that were added after the ingest",
        ALL_WEIGHTS.unmet,
        f"'The attention between some spans was not totalled at ingest. ' || {ALL_WEIGHTS.reason}",
        affected=_UNTOTALLED_SPANS,
        partial=True,
    ),
    "precise_span_weights": RunNeed(
        "weights above the rounding error, for spans that were added after the ingest",
        "runs.stored = 'all' AND internal.rounding_error(runs.settings) > 0",
        _message(
            "The attention between some spans of run {run} was not totalled at ingest. Where a head's weights on "
            "them are within the rounding error, its lookback or rank is NULL. Give the spans with the corpus, or "
            "use --precision float32."
        ),
        affected=_UNTOTALLED_SPANS,
        partial=True,
    ),
    "weight_beside_sinks": RunNeed(
        "rows in which a learned sink leaves more weight than the rounding error",
        "runs.stored = 'all'",
        _message(
            "Run {run} has learned sinks. A sequence does not count for a head if the sink leaves one of its rows "
            "no more than the rounding error. That error is smaller with --precision float32."
        ),
        affected="SELECT run FROM main.focus WHERE absorbed > 0",
        partial=True,
    ),
    "precise_cosine": RunNeed(
        "weights above the rounding error, for `cosine`",
        "true",
        _message(
            "Some cosines of run {run} are NULL, because the weights are within the rounding error. "
            "Ingest it with --precision float32."
        ),
        affected="SELECT run FROM {relation} WHERE cosine IS NULL",
        partial=True,
    ),
    "precise_variability": RunNeed(
        "weights above the rounding error, for `variability_change`",
        f"NOT {ONE_TEXT.unmet}",  # a cross run has no variability at all
        _message(
            "Some values of variability_change for run {run} are NULL, because the weights are within the rounding "
            "error. Ingest both runs with --precision float32."
        ),
        affected="SELECT run FROM {relation} WHERE variability_change IS NULL",
        partial=True,
    ),
    "all_components": RunNeed(
        "a result from attnwh 3.0 or later",
        "true",
        _message(
            "An earlier attnwh computed the direct effects of run {run}, for its heads alone. Those are in "
            "`head_direct_effect`. For the rest, repeat `attnwh analyze direct`."
        ),
        affected="SELECT run FROM main.direct_sequences EXCEPT SELECT run FROM main.direct_other_sequences",
        partial=True,
    ),
    "current_errors": RunNeed(
        "a result from attnwh 3.0 or later, for its standard errors",
        "true",
        _message(
            "An earlier attnwh computed it for run {run}, with standard errors that are too small where documents "
            "differ in size, so they are NULL. Repeat `attnwh {command}`."
        ),
        affected="SELECT run FROM {relation} WHERE documents IS NULL",
        partial=True,
    ),
}

RUN_PROBLEM = """(
    SELECT if(count(*) = 0, internal.no_such_run(run), any_value($unmet_reason)) AS problem
    FROM main.runs WHERE runs.run = run
)"""
# A macro starts from this and LEFT JOINs the rest, so that DuckDB cannot optimise the error away.
CHECKED_HEADS = """(
    SELECT heads.run, heads.layer, heads.head, coalesce(heads.window_tokens, 0) AS reach
    FROM $run_problem
    LEFT JOIN (FROM main.heads WHERE heads.run = run) AS heads ON true
    WHERE CASE WHEN problem IS NULL THEN heads.run IS NOT NULL ELSE error(problem) END
)"""
LEFT_OUT_HEADER = """\
-- The relations that have no rows for a run, or lack some rows or values, because they cannot be exact for that run.
-- One row per run and relation.
--
-- relation: The name of the table, view or macro.
-- reason: Why the run is left out, and what to do about it.
"""


def named(names: Iterable[str]) -> tuple[RunNeed, ...]:
    """Return the needs of these names, in the order in which they are reported."""
    return tuple(NEEDS[name] for name in sorted(names, key=list(NEEDS).index))


def required_among(needs: Iterable[RunNeed]) -> tuple[RunNeed, ...]:
    """Return the needs without which a run is left out altogether."""
    return tuple(need for need in needs if not need.partial)


def fill_placeholders(sql: str, needs: Sequence[RunNeed]) -> str:
    """Return a relation's SQL with the placeholders of this module's docstring replaced."""
    if WORDS in needs:
        sql = sql.replace("$is_word", "(modality = 'text' OR special IS NOT NULL)")
    required = required_among(needs)
    if not required:
        return sql
    sql = sql.replace("$checked_heads", CHECKED_HEADS).replace("$run_problem", RUN_PROBLEM)
    sql = sql.replace("$meets_needs", f"NOT ({_any_unmet(required)})")
    return sql.replace("$unmet_reason", _first_reason(required))


def left_out_definition(needs_by_relation: Mapping[str, Sequence[RunNeed]]) -> str:
    """Return the view `left_out` in the form of a file in sql/. Relations that share a need share a branch."""
    branches = []
    for priority, need in enumerate(NEEDS.values()):
        relations_by_need: dict[RunNeed, list[str]] = {}
        for name, needs in sorted(needs_by_relation.items()):
            if need in needs:
                relations_by_need.setdefault(need.for_relation(name), []).append(name)
        for filled, names in relations_by_need.items():
            join = f" JOIN (SELECT DISTINCT run FROM ({filled.affected})) USING (run)" if filled.affected else ""
            branches.append(
                f"SELECT run, {names} AS relations, {priority} AS priority, {filled.reason} AS reason\n"
                f"FROM main.runs{join} WHERE {filled.unmet}"
            )
    reasons = "\nUNION ALL\n".join(branches)
    return (
        f"{LEFT_OUT_HEADER}SELECT run, relation, arg_min(reason, priority) AS reason\n"
        f"FROM (SELECT run, unnest(relations) AS relation, priority, reason FROM ({reasons}))\n"
        "GROUP BY run, relation\nORDER BY run, relation"
    )
