-- How much each head attends to the position at any one offset: FROM relative_position_at('bert', -7). Unlike
-- `relative_position`, it reads `attention`. One row per head.
--
-- @needs all_weights, one_text
-- attention: The mean weight from a position to the position `delta` away, in the sequences that have such a pair.
CREATE MACRO relative_position_at(run, delta) AS TABLE
WITH long_enough AS (
    SELECT
        reach, seq, doc,
        count(*) AS cells,
        avg(if(idx + delta BETWEEN first_seen AND last_seen, even_weight, 0)) AS uniform
    FROM main.row_sights
    WHERE row_sights.run = run AND first_seen IS NOT NULL AND idx + delta BETWEEN 0 AND length - 1
    GROUP BY reach, seq, doc
),

totals AS (
    SELECT layer, head, seq, sum(weight) AS total
    FROM main.attention
    WHERE attention.run = run AND dst - src = delta
    GROUP BY layer, head, seq
),

by_sequence AS (
    SELECT heads.run, layer, head, doc, coalesce(total, 0) / cells AS attention, uniform
    FROM $checked_heads AS heads
    JOIN long_enough USING (reach)
    LEFT JOIN totals USING (layer, head, seq)
)

SELECT
    means.run, layer, head, delta::INTEGER AS delta, attention, n AS sequences, attention_stderr AS stderr, uniform,
    attention_df AS df, attention_ci_low AS ci_low, attention_ci_high AS ci_high
-- The check comes again, because DuckDB skips the one above when the join there has no rows.
FROM $run_problem
LEFT JOIN clustered_means('by_sequence', ['run', 'layer', 'head'], ['attention', 'uniform']) AS means ON true
WHERE CASE WHEN problem IS NULL THEN means.run IS NOT NULL ELSE error(problem) END
