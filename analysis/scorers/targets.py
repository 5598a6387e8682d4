"""The examples of a fit: which sequences or spans they are, which of them are positive, and where they lie."""

import polars as pl

from attnwh.analysis.scorers.settings import FitSettings
from attnwh.ingest.attach.cells import MISSING
from attnwh.ingest.corpus.formats.values import as_text
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, did_you_mean, note

TRUE, FALSE = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no")
MOST_LISTED = 10  # values or names, in a message

# Each query gives an example's key, its target, and as `shape` what the baseline without attention knows of it.
SEQUENCES = """
    WITH extents AS (
        SELECT
            seq,
            sum(coalesce(char_end - char_start, len(positions))) FILTER (name = $src) AS src_size,
            sum(coalesce(char_end - char_start, len(positions))) FILTER (name = $dst) AS dst_size,
            min(char_start) FILTER (name = $dst) AS dst_start
        FROM spans
        WHERE run = $run
        GROUP BY seq
    )
    SELECT
        seq, NULL::INTEGER AS char_start, NULL::INTEGER AS char_end, NULL::INTEGER AS region, value,
        if($field = 'label', label_name, NULL) AS name,
        [ln(1 + coalesce(size, 0)) FOR size IN [fields.length, src_size, dst_size]]
            || [coalesce(dst_start / greatest(length(text), 1), 0)] AS shape
    FROM internal.field_values($run, $field) AS fields
    JOIN (FROM sequences WHERE run = $run) USING (seq)
    LEFT JOIN extents USING (seq)
    ORDER BY seq"""
SPANS = """
    WITH examples AS (
        SELECT DISTINCT seq, char_start, char_end, region, positions FROM spans WHERE run = $run AND name = $dst
    ),
    marks AS ({marks})
    SELECT
        seq, char_start, char_end, region,
        EXISTS (
            FROM marks
            WHERE marks.seq = examples.seq AND (
                marks.char_start < examples.char_end AND examples.char_start < marks.char_end
                OR list_has_any(marks.positions, examples.positions)
            )
        ) AS positive,
        [
            ln(greatest(char_end - char_start, len(positions), 1)), ln(count(*) OVER (PARTITION BY seq)),
            percent_rank() OVER in_order, (rank() OVER in_order = 1)::DOUBLE, (cume_dist() OVER in_order = 1)::DOUBLE
        ] AS shape
    FROM examples
    WINDOW in_order AS (PARTITION BY seq ORDER BY char_start, char_end, list_avg(positions))
    ORDER BY seq, char_start, char_end, region"""
MARKED_SPANS = "SELECT seq, char_start, char_end, positions FROM spans WHERE run = $run AND name = $mark"
MARKED_WORDS = """
    SELECT seq, char_start, char_end, NULL::INTEGER[] AS positions
    FROM word_values JOIN words USING (run, seq, word)
    WHERE run = $run AND name = $mark AND lower(text) IN $true"""
FIELDS = """
    SELECT DISTINCT unnest(json_keys(meta) || if(label IS NULL, [], ['label'])) AS field FROM sequences WHERE run = $1
    UNION SELECT 'correct' FROM predictions WHERE run = $1 AND correct IS NOT NULL
    ORDER BY field"""


def of_sequences(session: Session, settings: FitSettings) -> tuple[pl.DataFrame, str]:
    """Return an example for each sequence that has the --target, and the value that counts as positive."""
    wanted = as_text(settings.positive)
    parameters = {"run": settings.run, "field": settings.target, "src": settings.src_span, "dst": settings.dst_span}
    rows = pl.DataFrame(session.table(SEQUENCES, parameters)).drop_nulls("value")
    rows = rows.filter(~pl.col("value").str.to_lowercase().is_in(MISSING) | pl.col("value").eq_missing(wanted))
    if rows.is_empty():
        fields = session.table(FIELDS, [settings.run])[0].to_pylist()
        known = did_you_mean(str(settings.target), fields) or f" It has {_listed(fields) or 'no fields'}."
        raise AttnwhError(
            f"No sequence of run {settings.run!r} has the field {settings.target!r}.{known} "
            "To add one, use `attnwh annotate --sequences`."
        )
    values = sorted(rows["value"].unique())
    if wanted is None and not _are_truth_values(values):
        raise AttnwhError(
            f"--target {settings.target} has the values {_listed(values)}. Say which one to predict with --positive."
        )
    if _are_truth_values(values) and (wanted is None or _are_truth_values([wanted])):
        side = FALSE if wanted and wanted.lower() in FALSE else TRUE
        is_positive = pl.col("value").str.to_lowercase().is_in(side)
        wanted = next((value for value in values if value.lower() in side), side[0])
    else:
        is_positive = (pl.col("value") == wanted) | pl.col("name").eq_missing(wanted)
        if rows.filter(is_positive).is_empty():
            raise AttnwhError(f"--positive {wanted}: the values of {settings.target} are {_listed(values)}. Give one.")
        negatives = sorted(rows.filter(~is_positive)["value"].unique())
        if len(negatives) > 1:
            note(f"These values of {settings.target} count as negative: {_listed(negatives)}.")
    return rows.with_columns(positive=is_positive).drop("value", "name"), str(wanted)


def of_spans(session: Session, settings: FitSettings) -> pl.DataFrame:
    """Return an example for each span of --dst-span. It is positive if the --target-span overlaps it.

    If that is a column of words, the sequences without any value in it are left out.
    """
    run, mark = settings.run, str(settings.target_span)
    parameters: dict[str, object] = {"run": run, "dst": settings.dst_span, "mark": mark}
    names = session.table("SELECT DISTINCT name FROM spans WHERE run = ? ORDER BY name", [run])[0].to_pylist()
    if mark in names:
        return pl.DataFrame(session.table(SPANS.format(marks=MARKED_SPANS), parameters))
    query = "SELECT DISTINCT text FROM word_values WHERE run = ? AND name = ? ORDER BY text"
    values = session.table(query, [run, mark])[0].to_pylist()
    if not values:
        raise AttnwhError(
            f"--target-span {mark}: run {run!r} has no span or word column of that name. "
            f"Its spans are {_listed(names)}."
        )
    if not _are_truth_values(values):
        raise AttnwhError(
            f"--target-span {mark}: that word column has the values {_listed(values)}. Attach one of true and false."
        )
    examples = pl.DataFrame(session.table(SPANS.format(marks=MARKED_WORDS), parameters | {"true": list(TRUE)}))
    marked = session.table("SELECT DISTINCT seq FROM word_values WHERE run = ? AND name = ?", [run, mark])
    return examples.join(pl.DataFrame(marked), on="seq", how="semi", maintain_order="left")


def _are_truth_values(values: list[str]) -> bool:
    return all(value.lower() in (*TRUE, *FALSE) for value in values)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(name[:40] for name in names[:MOST_LISTED]) + more
