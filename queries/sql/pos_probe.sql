-- How often a head's top target has a given part of speech (thesis 5.2). One row per run, head, rule and upos.
--
-- rule: How a head picks its target: any (`focus.top_any`) or word (`top_word`).
-- accuracy: The share of real words whose top target has this upos, in the sequences that have it.
-- base_rate: This upos's share of the real words, in the same sequences.
WITH sources AS (
    SELECT run, seq, idx, doc, 1 / count(*) OVER (PARTITION BY run, seq) AS share
    FROM positions
    WHERE special IS NULL
),

choices AS (
    SELECT run, layer, head, seq, doc, share, rule, target AS idx
    FROM (SELECT run, layer, head, seq, doc, share, top_any, top_word FROM focus JOIN sources USING (run, seq, idx))
    UNPIVOT (target FOR rule IN (top_any AS 'any', top_word AS 'word'))
),

hits AS (
    SELECT run, layer, head, rule, upos, doc, sum(share) AS total
    FROM choices
    JOIN words USING (run, seq, idx)
    WHERE upos IS NOT NULL
    GROUP BY run, layer, head, rule, upos, doc
),

occurrences AS (
    SELECT run, doc, upos, count(*) / sum(count(*)) OVER (PARTITION BY run, seq) AS share
    FROM positions
    WHERE special IS NULL
    GROUP BY run, seq, doc, upos
),

-- A document counts wherever it has the upos, also when the head never picks it there.
chances AS (
    SELECT run, doc, upos, unnest(['any', 'word']) AS rule, count(*) AS sequences, sum(share) AS base_total
    FROM occurrences
    WHERE upos IS NOT NULL
    GROUP BY run, doc, upos
)

SELECT
    run, layer, head, rule, upos,
    sum(coalesce(total, 0)) / sum(sequences) AS accuracy,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(coalesce(total, 0), sequences) AS stderr,
    sum(base_total) / sum(sequences) AS base_rate
FROM heads
JOIN chances USING (run)
LEFT JOIN hits USING (run, layer, head, rule, upos, doc)
GROUP BY run, layer, head, rule, upos
