-- How often a word's parent is simply the word a fixed distance away. It follows Signorelli (2021, 5.3). One row per
-- run, relation and delta from -4 to 4, without 0.
--
-- @needs text_alone, all_rows, one_text
-- delta: The offset: the parent is predicted to be at idx + delta.
-- n: How many words have this relation to their parent.
-- accuracy: The share of those words whose parent is at that offset.
WITH by_document AS (
    SELECT
        run, relation, relation_level, delta,
        count(*) AS n,
        count(*) FILTER (parent = idx + delta) AS hits,
        count(DISTINCT seq) AS sequences,
        sum(n) OVER (PARTITION BY run, relation, relation_level, delta) AS total,
        internal.document_weight(n, total) AS weight
    FROM dependents
    CROSS JOIN unnest([-4, -3, -2, -1, 1, 2, 3, 4]) AS offsets (delta)
    GROUP BY run, relation, relation_level, delta, doc
),

pooled AS (
    SELECT
        run, relation, relation_level, delta,
        sum(n)::BIGINT AS n,
        sum(hits) / sum(n) AS accuracy,
        sum(sequences)::BIGINT AS sequences,
        internal.stderr_from_weighted_sums(
            sum(hits), sum(n), sum(weight * hits * hits), sum(weight * hits * n), sum(weight * n * n)
        ) AS stderr,
        effective_documents(n) AS documents
    FROM by_document
    GROUP BY run, relation, relation_level, delta
)

SELECT
    run, relation, relation_level, delta, n, accuracy, sequences, stderr,
    degrees_of_freedom(documents) AS df,
    unnest(confidence_interval(accuracy, stderr, documents, true))
FROM pooled
