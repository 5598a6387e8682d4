-- The mean over sequences of chosen columns of `head_sequences`: FROM measure_means(['entropy']).
-- One row per run and head. Each measure comes with the three columns that `entropy` has here.
CREATE MACRO measure_means(measures) AS TABLE
WITH by_document AS (
    SELECT run, layer, head, count(*) AS sequences, {'x': sum(COLUMNS(measures)), 'm': count(COLUMNS(measures))} AS '\0'
    FROM head_sequences
    GROUP BY run, layer, head, doc
),

by_head AS (
    SELECT
        run, layer, head,
        sum(sequences)::BIGINT AS sequences,
        sum((COLUMNS(measures)).x) / sum((COLUMNS(measures)).m) AS '\0',
        clustered_stderr((COLUMNS(measures)).x, (COLUMNS(measures)).m) AS '\0_stderr',
        sum((COLUMNS(measures)).m)::BIGINT AS '\0_sequences'
    FROM by_document
    GROUP BY run, layer, head
),

even AS (
    SELECT run, coalesce(window_tokens, 0) AS reach, avg(COLUMNS(measures)) AS '\0_uniform'
    FROM uniform_measures
    GROUP BY run, window_tokens
)

SELECT * EXCLUDE (reach)
FROM by_head
JOIN layer_windows USING (run, layer)
JOIN even USING (run, reach)
