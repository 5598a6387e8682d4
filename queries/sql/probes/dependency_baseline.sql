-- How often a word's parent is simply the word a fixed distance away (Signorelli 2021, 5.3).
-- One row per run, relation and delta from -4 to 4, without 0.
--
-- delta: The prediction is idx + delta.
-- n: How many dependents have the relation.
-- accuracy: The share of them whose parent is there.
WITH by_document AS (
    SELECT
        run, relation, relation_level, delta,
        count(*) AS n,
        count(*) FILTER (parent = idx + delta) AS hits,
        count(DISTINCT seq) AS sequences
    FROM dependents
    CROSS JOIN unnest([-4, -3, -2, -1, 1, 2, 3, 4]) AS offsets (delta)
    GROUP BY run, relation, relation_level, delta, doc
)

SELECT
    run, relation, relation_level, delta,
    sum(n)::BIGINT AS n,
    sum(hits) / sum(n) AS accuracy,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(hits, n) AS stderr
FROM by_document
GROUP BY run, relation, relation_level, delta
