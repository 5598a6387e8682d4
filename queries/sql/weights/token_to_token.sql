-- Attention from one chosen word or special token to another: FROM token_to_token('bert', '[SEP]', '[SEP]'). It follows
-- Signorelli (2021, 4.2). One row per head.
--
-- @needs all_weights
-- attention: The total weight on all occurrences of `dst_form`, averaged over the occurrences of `src_form`, in the
--     sequences that have both.
CREATE MACRO token_to_token(run, src_form, dst_form) AS TABLE
WITH sources AS (
    SELECT seq, idx AS src, doc, 1 / count(*) OVER (PARTITION BY seq) AS part
    FROM internal.placed_words
    WHERE placed_words.run = run AND form = src_form AND is_source
),

targets AS (
    SELECT seq, idx FROM internal.placed_words WHERE placed_words.run = run AND form = dst_form AND is_attended
),

totals AS (
    SELECT layer, head, seq, sum(weight * part) AS total
    FROM main.attention
    JOIN (SELECT seq, src, idx AS dst, part FROM sources JOIN targets USING (seq)) USING (seq, src, dst)
    WHERE attention.run = run
    GROUP BY layer, head, seq
),

even AS (
    SELECT reach, seq, doc, abs(round(sum(if(place >= start AND place < stop, part * weight * share, 0)), 12)) AS uniform
    FROM (SELECT * FROM internal.even_rows WHERE even_rows.run = run)
    JOIN sources USING (seq, src)
    JOIN (SELECT seq, place, share FROM internal.token_cells JOIN targets USING (seq, idx) WHERE token_cells.run = run) USING (seq)
    GROUP BY reach, seq, doc
),

by_sequence AS (
    SELECT heads.run, layer, head, doc, coalesce(total, 0) AS attention, uniform
    FROM $checked_heads AS heads
    JOIN even USING (reach)
    LEFT JOIN totals USING (layer, head, seq)
)

SELECT
    means.run, layer, head, attention, n AS sequences, attention_stderr AS stderr, uniform,
    attention_df AS df, attention_ci_low AS ci_low, attention_ci_high AS ci_high
-- The check comes again, because DuckDB skips the one above when the join there has no rows.
FROM $run_problem
LEFT JOIN clustered_means('by_sequence', ['run', 'layer', 'head'], ['attention', 'uniform']) AS means ON true
WHERE CASE WHEN problem IS NULL THEN means.run IS NOT NULL ELSE error(problem) END
