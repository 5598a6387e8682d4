-- The runs that have pairs of texts, whose words could be aligned. One row per run.
--
-- problem: Why `word_alignment` leaves it out, and the remedy. NULL if it does not.
SELECT
    run, stack,
    CASE
        WHEN stack = 'decoder' THEN 'Run ' || run || ' has no attention to its source. Ingest it with --stack cross.'
        WHEN level = 'token' THEN 'Run ' || run || ' has --level token, and this needs words. Ingest it without that flag.'
        ELSE coalesce(rows_problem(run, sources), if(stack = 'cross', NULL, weights_problem(run, stored)))
    END AS problem
FROM runs
JOIN (SELECT DISTINCT run FROM words WHERE segment = 1 AND role IS NULL) USING (run)
