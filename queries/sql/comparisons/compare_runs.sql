-- A paired test of a column of `head_sequences` between two runs: FROM compare_runs('bert', 'tuned', 'entropy').
-- One row per head. Other text, or another level, is an error.
--
-- n: How many sequences both runs have whole.
-- mean_a: The metric's mean in run a.
-- mean_b: The same in run b.
-- cohens_d: diff over the standard deviation of the sequences' differences.
CREATE MACRO compare_runs(a, b, metric) AS TABLE
WITH by_document AS (
    SELECT
        layer, head,
        count(*) AS m, sum(value_a) AS total_a, sum(value_b) AS total_b, sum(diff) AS x, sum(diff * diff) AS squares
    FROM compare_sequences(a, b, metric)
    GROUP BY layer, head, doc
),

estimates AS (
    SELECT
        layer, head,
        sum(m)::BIGINT AS n,
        sum(total_a) / sum(m) AS mean_a,
        sum(total_b) / sum(m) AS mean_b,
        sum(x) / sum(m) AS diff,
        clustered_stderr(x, m) AS stderr,
        nullif(count(*) - 1, 0)::DOUBLE AS df,
        sqrt(greatest(0, sum(squares) - sum(x) ^ 2 / sum(m)) / nullif(sum(m) - 1, 0)) AS deviation
    FROM by_document
    GROUP BY layer, head
),

tested AS (
    SELECT
        layer, head, n, mean_a, mean_b, diff, stderr, df, deviation,
        student_critical(df) * stderr AS margin,
        student_p(if(diff = 0, 0, diff / stderr), df) AS p
    FROM estimates
),

scaled AS (
    SELECT tested.*, p * count(p) OVER () / count(p) OVER (ORDER BY p) AS scaled_p FROM tested
)

SELECT
    layer, head, n, mean_a, mean_b, diff, stderr, df,
    diff - margin AS ci_low,
    diff + margin AS ci_high,
    diff / nullif(deviation, 0) AS cohens_d,
    p,
    if(p IS NULL, NULL, min(scaled_p) OVER (ORDER BY p DESC NULLS LAST)) AS p_adjusted
FROM scaled
