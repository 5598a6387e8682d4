-- `weighted_heads`, or an error if the run keeps only some of its rows: FROM whole_heads('bert').
CREATE MACRO whole_heads(name) AS TABLE
SELECT heads.run, heads.layer, heads.head
FROM weighted_heads(name) AS heads
LEFT JOIN (SELECT run, rows_problem(run, sources) AS problem FROM main.runs) AS verdict ON verdict.run = heads.run
WHERE CASE WHEN problem IS NULL THEN heads.run IS NOT NULL ELSE error(problem) END
