-- A run's heads, or an error if the rows that it keeps lack some of their weights. Start from it and LEFT JOIN
-- `attention`, so that the check cannot be optimised away: FROM weighted_heads('bert').
--
-- reach: The layer's window, as in `layer_windows`.
CREATE MACRO weighted_heads(name) AS TABLE
SELECT heads.run, heads.layer, heads.head, coalesce(heads.window_tokens, 0) AS reach
FROM (SELECT weights_problem(name, any_value(stored)) AS problem FROM main.runs WHERE runs.run = name) AS verdict
LEFT JOIN (SELECT run, layer, head, window_tokens FROM main.heads WHERE run = name) AS heads ON true
WHERE CASE WHEN problem IS NULL THEN heads.run IS NOT NULL ELSE error(problem) END
