-- Two runs' best heads side by side, with the marks of Signorelli (2021, 5.2):
-- FROM compare_best_heads('bert', 'tuned'). One row per probe, rule and target that both runs have.
-- Each run's figure is over all its own sequences, paired or not.
--
-- @needs all_rows
-- probe: pos or dependency.
-- target: The upos or the relation.
-- a_head: Run a's best head.
-- a_accuracy: Its accuracy.
-- a_in_top_five: Whether it is among run b's five best.
-- b_head: Run b's best head.
-- b_accuracy: Its accuracy.
-- b_in_top_five: Whether it is among run a's five best.
-- marks: * for a_in_top_five and † for b_in_top_five.
CREATE MACRO compare_best_heads(a, b) AS TABLE
WITH of_a AS (
    SELECT probe, rule, target, list(layer || '-' || head ORDER BY rank) AS top, max(accuracy) AS accuracy
    FROM main.probe_ranks
    WHERE run = a AND rank <= 5
    GROUP BY probe, rule, target
),

of_b AS (
    SELECT probe, rule, target, list(layer || '-' || head ORDER BY rank) AS top, max(accuracy) AS accuracy
    FROM main.probe_ranks
    WHERE run = b AND rank <= 5
    GROUP BY probe, rule, target
)

SELECT
    probe, rule, target,
    of_a.top[1] AS a_head,
    of_a.accuracy AS a_accuracy,
    list_contains(of_b.top, of_a.top[1]) AS a_in_top_five,
    of_b.top[1] AS b_head,
    of_b.accuracy AS b_accuracy,
    list_contains(of_a.top, of_b.top[1]) AS b_in_top_five,
    if(a_in_top_five, '*', '') || if(b_in_top_five, '†', '') AS marks
FROM (
    SELECT coalesce(problem, (SELECT $unmet_reason FROM main.runs WHERE run = a)) AS problem
    FROM internal.why_not_comparable(a, b)
)
LEFT JOIN (SELECT probe, rule, target, of_a, of_b FROM of_a JOIN of_b USING (probe, rule, target)) ON true
WHERE CASE WHEN problem IS NULL THEN target IS NOT NULL ELSE error(problem) END
