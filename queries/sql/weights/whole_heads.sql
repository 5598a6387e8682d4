-- A run's heads, or an error if not all its weights are stored. Start from it and LEFT JOIN `attention`, so that
-- the check cannot be optimised away: FROM whole_heads('bert').
CREATE MACRO whole_heads(name) AS TABLE
SELECT heads.run, heads.layer, heads.head
FROM (SELECT weights_problem(name, any_value(stored)) AS problem FROM runs WHERE runs.run = name) AS verdict
LEFT JOIN (SELECT run, layer, head FROM heads WHERE run = name) AS heads ON true
WHERE CASE WHEN problem IS NULL THEN heads.run IS NOT NULL ELSE error(problem) END
