-- Each head's alignment scores on single sequences, which `alignment_probe` pools. Sequences that were appended after
-- the links were attached do not count. One row per run, head and sequence that is not truncated.
--
-- @needs alignable_pairs
-- n: How many links the head makes: one for each word of the target.
-- sure_links: How many of the given links are sure.
-- sure_hits: How many of the head's links are among the sure links.
-- possible_hits: How many of the head's links are among the possible links, which include the sure ones.
-- aer: The alignment error rate of this sequence alone.
-- baseline_hits: Sure hits plus possible hits for the diagonal, which links each target word to the word at the same
--     relative place in the source.
WITH made AS (
    SELECT run, layer, head, seq, list([i, j]) AS own FROM internal.top_links(true) GROUP BY run, layer, head, seq
),

diagonals AS (
    SELECT run, seq, list([(2 * place + 1) * first_words // (2 * second_words), place]) AS diagonal
    FROM internal.paired_words
    WHERE segment = 1 AND idx IS NOT NULL
    GROUP BY run, seq
),

given AS (
    SELECT run, seq, list([i, j]) FILTER (sure) AS sure, list([i, j]) AS possible FROM links GROUP BY run, seq
)

SELECT
    run, layer, head, seq, doc,
    len(own) AS n,
    coalesce(len(sure), 0) AS sure_links,
    len([link FOR link IN own IF link IN sure]) AS sure_hits,
    len([link FOR link IN own IF link IN possible]) AS possible_hits,
    1 - (sure_hits + possible_hits) / (n + sure_links) AS aer,
    len([link FOR link IN diagonal IF link IN sure]) + len([link FOR link IN diagonal IF link IN possible])
        AS baseline_hits
FROM made
JOIN diagonals USING (run, seq)
LEFT JOIN given USING (run, seq)
LEFT JOIN (SELECT DISTINCT run, inputs FROM links) USING (run)
LEFT JOIN sequences USING (run, seq)
WHERE seq < inputs AND NOT truncated
