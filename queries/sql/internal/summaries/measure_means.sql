-- The mean over sequences of chosen columns of `head_sequences`: FROM internal.measure_means(['entropy']). Each measure
-- gets the seven columns that `entropy` has here. One row per run and head.
CREATE MACRO internal.measure_means(measures) AS TABLE
WITH measured AS (FROM main.head_sequences),

even AS (
    SELECT run, coalesce(window_tokens, 0) AS reach, avg(COLUMNS(measures)) AS '\0_uniform'
    FROM main.uniform_measures
    GROUP BY run, window_tokens
)

SELECT
    run, layer, head, n AS sequences,
    COLUMNS(lambda name: regexp_replace(name, '_(stderr|sequences|df|ci_low|ci_high|uniform)$', '') IN measures)
FROM clustered_means(
    'measured', ['run', 'layer', 'head'], measures,
    shares := list_filter(measures, lambda name: internal.is_share(name))
)
JOIN internal.layer_windows USING (run, layer)
JOIN even USING (run, reach)
