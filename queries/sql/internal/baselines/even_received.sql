-- The total weight that each position gets from the evenly attending head of `even_rows`:
-- FROM internal.even_received(false). `unless_kept` names a view whose kept runs are left out. One row per run, reach,
-- sequence, src_span and idx.
--
-- src_span: With `by_span`, the name of the span whose rows are summed. Otherwise NULL, and all the run's rows are
--     summed.
-- received: The sum of the position's column of the attention matrix.
CREATE MACRO internal.even_received(by_span, unless_kept := NULL) AS TABLE
WITH steps AS (
    SELECT
        run, reach, seq, name, NULL::INTEGER AS idx, NULL::DOUBLE AS share,
        unnest([start, stop]) AS place, unnest([weight, -weight]) AS step
    FROM internal.even_rows_unless_kept(unless_kept)
    LEFT JOIN (SELECT run, seq, name, idx AS src FROM main.span_words WHERE by_span) USING (run, seq, src)
    UNION ALL
    SELECT run, reach, seq, name, idx, share, place, 0
    FROM internal.token_cells_unless_kept(unless_kept)
    JOIN internal.reaches USING (run)
    LEFT JOIN (SELECT DISTINCT run, seq, name FROM main.span_words WHERE by_span) USING (run, seq)
),

levels AS (
    SELECT *, sum(step) OVER (PARTITION BY run, reach, seq, name ORDER BY place) AS level
    FROM steps
    WHERE by_span = (name IS NOT NULL)
)

-- Rounded, so that steps which cancel leave exactly 0.
SELECT run, reach, seq, name AS src_span, idx, abs(round(sum(level * share), 12)) AS received
FROM levels
WHERE idx IS NOT NULL
GROUP BY run, reach, seq, name, idx
