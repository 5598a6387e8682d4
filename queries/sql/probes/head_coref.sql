-- Antecedent selection (Zhang 2019, 3.2.1), after `analyze coref`. One row per run, head and type of mention.
--
-- mention_type: all, pronoun, proper or nominal.
-- n: How many such mentions have an antecedent in their sequence.
-- accuracy: The share whose head word attends most, among the other real words, to an antecedent's.
-- nearest_accuracy: The same for always taking the nearest earlier mention.
-- head_match_accuracy: The same for the nearest earlier mention with the same head word, else the nearest.
WITH typed AS (
    SELECT run, seq, idx, doc, antecedents, nearest, head_match, unnest(['all', mention_type]) AS mention_type
    FROM anaphors
    LEFT JOIN sequences USING (run, seq)
),

by_document AS (
    SELECT
        run, layer, head, mention_type,
        count(*) AS m,
        count(*) FILTER (list_contains(antecedents, top_word)) AS hits,
        count(*) FILTER (list_contains(antecedents, nearest)) AS nearest_hits,
        count(*) FILTER (list_contains(antecedents, head_match)) AS match_hits
    FROM focus
    JOIN typed USING (run, seq, idx)
    GROUP BY run, layer, head, mention_type, doc
)

SELECT
    run, layer, head, mention_type,
    sum(m)::BIGINT AS n,
    sum(hits) / sum(m) AS accuracy,
    clustered_stderr(hits, m) AS stderr,
    sum(nearest_hits) / sum(m) AS nearest_accuracy,
    sum(match_hits) / sum(m) AS head_match_accuracy
FROM by_document
JOIN (SELECT run FROM runs WHERE sources = 'all') USING (run)
GROUP BY run, layer, head, mention_type
