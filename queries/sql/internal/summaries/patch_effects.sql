-- Computes the rows of `patchings` from any relation with the columns of `patching_grids`:
-- FROM internal.patch_effects(relation := 'patching_sequences'). One row per run and patch.
--
-- effect: How much of the gap between the clean and the corrupt margin the patch closes: 0 for none and 1 for all. It
--     is a ratio of sums over the pairs, and is negative for a head that works against the answer.
-- clean_margin: The mean margin on the clean inputs.
-- corrupt_margin: The mean margin of the same answers and foils on the corrupt inputs.
-- margin_change: The mean change in the margin of the input that is patched.
-- meaningful: Whether the clean and corrupt margins differ by more than 0.1 and, given two documents or more, the 95%
--     interval of their difference excludes 0. If not, `effect` is a ratio of noise and means nothing.
CREATE MACRO internal.patch_effects(relation) AS TABLE
WITH by_document AS (
    SELECT
        run, corrupt_run, part, method, direction, span, patched, layer, head, left_out, doc, count(*) AS n,
        sum(clean_margin) AS clean, sum(corrupt_margin) AS corrupt, sum(margin_change) AS change
    FROM query_table(relation)
    JOIN main.sequences USING (run, seq)
    GROUP BY ALL
),

-- A document's difference in margin can be negative, so its weight comes from its number of pairs.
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
