-- Which positions each position may see. One row per run, reach, sequence and idx.
--
-- reach: The window, as in `layer_windows`.
-- first_seen: The first idx that the position may see. NULL if the run does not keep its row.
-- last_seen: The last.
-- even_weight: What its row gives each of those, in a head that is even over positions.
SELECT *, 1 / (last_seen - first_seen + 1) AS even_weight
FROM (
    SELECT
        run, reach, seq, idx, doc, length,
        if(is_source, coalesce(windowed.first_seen, 0), NULL) AS first_seen,
        if(is_source, coalesce(windowed.last_seen, if(causal, idx, length - 1)), NULL) AS last_seen
    FROM internal.placed_words
    JOIN runs USING (run)
    JOIN (SELECT DISTINCT run, reach FROM internal.layer_windows) USING (run)
    LEFT JOIN (SELECT *, coalesce(window_tokens, 0) AS reach FROM stored_sights) AS windowed USING (run, reach, seq, idx)
)
