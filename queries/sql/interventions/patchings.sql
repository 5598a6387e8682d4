-- How much of the difference between a clean and a corrupt input some heads carry, after `attnwh patch`.
-- One row per run and patch.
--
-- effect: The share of the way from one input's margin to the other's that the patch goes, as a ratio of sums over
--     the pairs: 0 for none of it and 1 for all. It is negative for a head that works against the answer.
-- clean_margin: The mean margin on the clean inputs.
-- corrupt_margin: That of the same answers and foils on the corrupt inputs.
-- margin_change: The mean of what the patch adds to the margin of the input that it is put into.
-- meaningful: Whether the two margins differ by more than 0.1 and, given two documents, than two standard errors.
--     If not, `effect` is a ratio of noise and means nothing.
WITH by_document AS (
    SELECT
        run, corrupt_run, part, method, direction, span, patched, layer, head, left_out, doc, count(*) AS n,
        sum(clean_margin) AS clean, sum(corrupt_margin) AS corrupt, sum(margin_change) AS change
    FROM patching_sequences
    JOIN sequences USING (run, seq)
    GROUP BY ALL
),

ratios AS (
    SELECT
        run, corrupt_run, part, method, direction, span, patched, layer, head,
        if(direction = 'restore', 1, -1) * sum(change) / nullif(sum(clean - corrupt), 0) + 0 AS effect, -- never -0
        sum(n)::BIGINT AS sequences,
        if(effect IS NULL, NULL, abs(clustered_stderr(change, clean - corrupt))) AS stderr,
        student_critical(nullif(count(*) - 1, 0)) * stderr AS reach,
        sum(clean) / sum(n) AS clean_margin,
        sum(corrupt) / sum(n) AS corrupt_margin,
        sum(change) / sum(n) AS margin_change,
        abs(clean_margin - corrupt_margin) > greatest(0.1, 2 * clustered_stderr(clean - corrupt, n)) AS meaningful,
        left_out
    FROM by_document
    GROUP BY run, corrupt_run, part, method, direction, span, patched, layer, head, left_out
)

SELECT
    run, corrupt_run, part, method, direction, span, patched, layer, head, effect, sequences, stderr,
    effect - reach AS ci_low,
    effect + reach AS ci_high,
    clean_margin, corrupt_margin, margin_change, meaningful, left_out
FROM ratios
