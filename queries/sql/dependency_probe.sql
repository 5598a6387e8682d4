-- How often a head points from a word to its syntactic parent (thesis 5.3), pooled over words.
-- One row per run, head, rule and relation.
--
-- n: How many dependents have the relation.
-- hits: For how many of them the head predicts the parent.
-- accuracy: hits / n.
-- reachable: The share of dependents that the rule could get right at all: below 1 in a causal model.
-- odd_n: n, in the odd-numbered documents only.
-- odd_hits: hits, in the odd-numbered documents only.
WITH cells AS (
    -- One number for each document's dependents of a relation, which is far cheaper to group by than the names.
    SELECT
        run, seq, idx, parent,
        dense_rank() OVER (PARTITION BY run ORDER BY doc, relation_level, relation)::INTEGER AS cell
    FROM dependents
),

hits AS (
    SELECT
        run, layer, head, cell,
        sum((top_any IS NOT DISTINCT FROM parent)::INTEGER)::INTEGER AS any_hits,
        sum((top_word IS NOT DISTINCT FROM parent)::INTEGER)::INTEGER AS word_hits,
        sum((top_giver IS NOT DISTINCT FROM parent)::INTEGER)::INTEGER AS reverse_hits
    FROM focus
    JOIN cells USING (run, seq, idx)
    GROUP BY run, layer, head, cell
),

sizes AS (
    SELECT
        run, relation, relation_level,
        dense_rank() OVER (PARTITION BY run ORDER BY doc, relation_level, relation)::INTEGER AS cell,
        documents.number % 2 AS odd,
        count(*) AS n,
        count(DISTINCT seq) AS sequences,
        count(*) FILTER (parent < idx OR NOT runs.causal) AS seen,
        count(*) FILTER (parent > idx OR NOT runs.causal) AS seen_in_reverse
    FROM dependents
    JOIN documents USING (run, doc)
    JOIN runs USING (run)
    GROUP BY run, doc, documents.number, relation_level, relation
),

by_head AS (
    -- Each list has a value per rule.
    SELECT
        run, layer, head, relation, relation_level,
        sum(n)::BIGINT AS n,
        sum(n * odd)::BIGINT AS odd_n,
        sum(sequences)::BIGINT AS sequences,
        [sum(any_hits), sum(word_hits), sum(reverse_hits)]::BIGINT[] AS hits,
        [sum(any_hits * odd), sum(word_hits * odd), sum(reverse_hits * odd)]::BIGINT[] AS odd_hits,
        [sum(seen), sum(seen), sum(seen_in_reverse)]::BIGINT[] AS seen,
        [
            clustered_stderr(any_hits, n), clustered_stderr(word_hits, n), clustered_stderr(reverse_hits, n)
        ] AS stderr
    FROM hits
    JOIN sizes USING (run, cell)
    GROUP BY run, layer, head, relation, relation_level
)

SELECT
    run, layer, head,
    unnest(['any', 'word', 'reverse']) AS rule,
    relation, relation_level, n,
    unnest(by_head.hits) AS hits,
    unnest(by_head.hits) / n AS accuracy,
    sequences,
    unnest(by_head.stderr) AS stderr,
    unnest(seen) / n AS reachable,
    odd_n,
    unnest(by_head.odd_hits) AS odd_hits
FROM by_head
