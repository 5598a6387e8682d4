-- The mean of some columns over the rows of a table, view or CTE that has `doc`, with errors clustered by it:
-- FROM clustered_means('head_sequences', ['run', 'layer'], ['entropy']). One row per value of the keys.
-- Each metric comes with the three columns that `entropy` has here, where a row counts as a sequence.
--
-- n: How many rows there are.
CREATE MACRO clustered_means(relation, keys, metrics) AS TABLE
WITH by_document AS (
    SELECT COLUMNS(keys), doc, count(*) AS n, {'x': sum(COLUMNS(metrics)), 'm': count(COLUMNS(metrics))} AS '\0'
    FROM query_table(relation)
    GROUP BY ALL
)

SELECT
    COLUMNS(keys),
    sum(n)::BIGINT AS n,
    sum((COLUMNS(metrics)).x) / sum((COLUMNS(metrics)).m) AS '\0',
    clustered_stderr((COLUMNS(metrics)).x, (COLUMNS(metrics)).m) AS '\0_stderr',
    sum((COLUMNS(metrics)).m)::BIGINT AS '\0_sequences',
    nullif(greatest(count((COLUMNS(metrics)).x) - 1, 0), 0)::DOUBLE AS '\0_df'
FROM by_document
GROUP BY ALL
