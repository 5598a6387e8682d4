-- How often each word occurs, by label. It follows Signorelli (2021, 4.3). One row per run, form and label.
--
-- @needs words
-- count: How often the word occurs in the sequences with this label.
-- sequences: How many of those sequences contain the word.
-- share: `count` divided by the number of all words under this label.
SELECT
    run, form, label,
    count(*) AS count,
    count(DISTINCT seq) AS sequences,
    count(*) / sum(count(*)) OVER (PARTITION BY run, label) AS share,
    any_value(label_name) AS label_name
FROM words
JOIN sequences USING (run, seq)
WHERE special IS NULL AND $is_word
GROUP BY run, form, label
