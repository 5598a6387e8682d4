-- What `attnwh analyze variability` stores, for one layer: FROM measure_variability('bert', 1). One row per head.
CREATE MACRO measure_variability(run, layer) AS TABLE
WITH means AS (
    SELECT head, src, dst, avg(weight) AS mean
    FROM attention
    WHERE attention.run = run AND attention.layer = layer
    GROUP BY head, src, dst
),

by_sequence AS (
    SELECT head, seq, sum(abs(weight - mean)) AS total
    FROM attention
    LEFT JOIN means USING (head, src, dst)
    WHERE attention.run = run AND attention.layer = layer
    GROUP BY head, seq
),

by_document AS (
    SELECT head, count(*) AS m, sum(total) AS x, sum(total / (2 * length)) AS x_norm
    FROM by_sequence
    JOIN sequences USING (seq)
    WHERE sequences.run = run
    GROUP BY head, doc
),

-- Under uniform attention the 2k + 1 cells with max(src, dst) = k all hold 1 / length, and a causal row never varies.
rings AS (
    SELECT seq, length, if(causal, 0, (2 * k + 1) * abs(1 / length - avg(1 / length) OVER (PARTITION BY k))) AS total
    FROM (SELECT seq, length, unnest(range(length)) AS k FROM sequences WHERE sequences.run = run)
    CROSS JOIN (SELECT causal FROM runs WHERE runs.run = run)
),

even AS (
    SELECT sum(total) / count(DISTINCT seq) AS uniform, sum(total / (2 * length)) / count(DISTINCT seq) AS uniform_norm
    FROM rings
)

SELECT
    heads.layer, head,
    sum(x) / sum(m) AS variability,
    sum(m)::BIGINT AS sequences,
    clustered_stderr(x, m) AS stderr,
    any_value(uniform) AS uniform,
    sum(x_norm) / sum(m) AS variability_norm,
    clustered_stderr(x_norm, m) AS variability_norm_stderr,
    any_value(uniform_norm) AS variability_norm_uniform
FROM whole_heads(run) AS heads
LEFT JOIN by_document USING (head)
CROSS JOIN even
WHERE heads.layer = layer
GROUP BY heads.layer, head
