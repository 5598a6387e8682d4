-- The words of the pairs that `word_alignment` covers, numbered as links number them. One row per run, sequence and
-- word.
--
-- place: The word's place in its segment, from 0.
-- first_words: How many words the first segment has.
-- second_words: How many words the second segment has.
SELECT
    run, seq, idx, form, segment, stack,
    row_number() OVER (PARTITION BY run, seq, segment ORDER BY word)::INTEGER - 1 AS place,
    count(*) FILTER (segment = 0) OVER (PARTITION BY run, seq) AS first_words,
    count(*) FILTER (segment = 1) OVER (PARTITION BY run, seq) AS second_words
FROM main.words
JOIN (FROM internal.aligned_runs WHERE problem IS NULL) USING (run)
WHERE special IS NULL AND role IS NULL AND segment < 2
