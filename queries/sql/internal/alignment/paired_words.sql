-- The words of the pairs that `word_alignment` covers, numbered as links number them. One row per run, sequence and
-- word.
--
-- place: The word's place in its segment, from 0.
-- first_words: How many words the first segment has.
-- second_words: How many words the second segment has.
SELECT
    run, seq, idx, form, segment,
    row_number() OVER (PARTITION BY run, seq, segment ORDER BY word)::INTEGER - 1 AS place,
    count(*) FILTER (segment = 0) OVER (PARTITION BY run, seq) AS first_words,
    count(*) FILTER (segment = 1) OVER (PARTITION BY run, seq) AS second_words
FROM main.words
-- Grouping tells DuckDB that there is one row for each run. It would otherwise expect far more words than there are.
JOIN (SELECT run FROM internal.aligned_runs GROUP BY run HAVING count(problem) = 0) USING (run)
WHERE special IS NULL AND role IS NULL AND segment < 2
