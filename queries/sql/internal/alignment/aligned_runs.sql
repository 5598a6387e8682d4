-- The runs that have pairs of texts, whose words could be aligned. One row per run.
--
-- @needs alignable_pairs
-- problem: Why `word_alignment` leaves the run out, and the remedy. NULL if it covers the run.
SELECT run, stack, $unmet_reason AS problem
FROM main.runs
JOIN (SELECT DISTINCT run FROM main.words WHERE segment = 1 AND role IS NULL) USING (run)
