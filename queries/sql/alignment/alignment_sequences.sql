-- The rows under `alignment_probe`. One row per run, head and sequence that is not truncated.
--
-- n: How many links the head makes: one for each word of the target.
-- sure_links: How many of the right links are sure.
-- sure_hits: How many of the head's links are among those.
-- possible_hits: How many are among the possible links, which include the sure ones.
-- aer: The alignment error rate of this sequence alone.
-- baseline_hits: sure_hits + possible_hits for the diagonal, which links each word to that at the same share of the source.
WITH judged AS (
    SELECT
        run, layer, head, seq,
        count(*) AS n,
        count(*) FILTER (sure) AS sure_hits,
        count(sure) AS possible_hits
    FROM top_links(true)
    LEFT JOIN links USING (run, seq, i, j)
    GROUP BY run, layer, head, seq
),

diagonal AS (
    SELECT run, seq, count(*) FILTER (sure) + count(sure) AS baseline_hits
    FROM (
        SELECT run, seq, place AS j, (2 * place + 1) * first_words // (2 * second_words) AS i
        FROM paired_words
        WHERE segment = 1 AND idx IS NOT NULL
    )
    LEFT JOIN links USING (run, seq, i, j)
    GROUP BY run, seq
)

SELECT
    run, layer, head, seq, doc, n,
    coalesce(sure.links, 0) AS sure_links,
    sure_hits, possible_hits,
    1 - (sure_hits + possible_hits) / (n + sure_links) AS aer,
    baseline_hits
FROM judged
JOIN diagonal USING (run, seq)
LEFT JOIN (SELECT run, seq, count(*) AS links FROM links WHERE sure GROUP BY run, seq) AS sure USING (run, seq)
LEFT JOIN sequences USING (run, seq)
WHERE NOT truncated
