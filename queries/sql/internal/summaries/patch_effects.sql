-- What `patchings` is made of, for any relation with the columns of `patching_grids`:
-- FROM internal.patch_effects(relation := 'patching_sequences'). One row per run and patch.
--
-- effect: The share of the way from one input's margin to the other's that the patch goes, as a ratio of sums over
--     the pairs: 0 for none of it and 1 for all. It is negative for a head that works against the answer.
-- clean_margin: The mean margin on the clean inputs.
-- corrupt_margin: That of the same answers and foils on the corrupt inputs.
-- margin_change: The mean of what the patch adds to the margin of the input that it is put into.
-- meaningful: Whether the two margins differ by more than 0.1 and, given two documents, the 95% interval of their
--     difference excludes 0. If not, `effect` is a ratio of noise and means nothing.
CREATE MACRO internal.patch_effects(relation) AS TABLE
WITH by_document AS (
    SELECT
        run, corrupt_run, part, method, direction, span, patched, layer, head, left_out, doc, count(*) AS n,
        sum(clean_margin) AS clean, sum(corrupt_margin) AS corrupt, sum(margin_change) AS change
    FROM query_table(relation)
    JOIN main.sequences USING (run, seq)
    GROUP BY ALL
),

-- A document's difference in margin can be negative, so its share is that of the sequences.
weighted AS (
    SELECT
        *, clean - corrupt AS gap,
        sum(n) OVER (PARTITION BY run, corrupt_run, part, method, direction, span, patched, layer, head) AS total,
        internal.document_weight(n, total) AS weight
    FROM by_document
),

ratios AS (
    SELECT
        run, corrupt_run, part, method, direction, span, patched, layer, head,
        if(direction = 'restore', 1, -1) * sum(change) / nullif(sum(gap), 0) + 0 AS effect, -- never -0
        sum(n)::BIGINT AS sequences,
        CASE WHEN effect IS NOT NULL THEN internal.stderr_from_weighted_sums(
            sum(change), sum(gap), sum(weight * change * change), sum(weight * change * gap), sum(weight * gap * gap)
        ) END AS stderr,
        effective_documents(n) AS documents,
        sum(clean) / sum(n) AS clean_margin,
        sum(corrupt) / sum(n) AS corrupt_margin,
        sum(change) / sum(n) AS margin_change,
        internal.stderr_from_weighted_sums(
            sum(gap), sum(n), sum(weight * gap * gap), sum(weight * gap * n), sum(weight * n * n)
        ) AS gap_stderr,
        left_out
    FROM weighted
    GROUP BY run, corrupt_run, part, method, direction, span, patched, layer, head, left_out
)

SELECT
    run, corrupt_run, part, method, direction, span, patched, layer, head, effect, sequences, stderr,
    unnest(confidence_interval(effect, stderr, documents, false)),
    clean_margin, corrupt_margin, margin_change,
    abs(clean_margin - corrupt_margin) > greatest(0.1, student_critical(degrees_of_freedom(documents)) * gap_stderr)
        AS meaningful,
    left_out,
    degrees_of_freedom(documents) AS df
FROM ratios
