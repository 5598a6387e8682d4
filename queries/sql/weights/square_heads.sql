-- `weighted_heads`, or an error if the run's rows and columns are of two texts: FROM square_heads('bert').
CREATE MACRO square_heads(name) AS TABLE
SELECT heads.run, heads.layer, heads.head, reach
FROM weighted_heads(name) AS heads
LEFT JOIN (SELECT run, square_problem(run, stack) AS problem FROM main.runs) AS verdict ON verdict.run = heads.run
WHERE CASE WHEN problem IS NULL THEN heads.run IS NOT NULL ELSE error(problem) END
