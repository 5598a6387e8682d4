-- The range of positions that each position may attend to, given the causal mask and the layer's window. One row per
-- run, reach, sequence and idx.
--
-- reach: The layer's window in tokens, as in `heads.window_tokens`, or 0 for a layer without one.
-- first_seen: The first idx that the position may see. NULL if the run does not keep its row.
-- last_seen: The last idx that the position may see.
-- even_weight: The weight on each of those positions, in a head that attends evenly to them.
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
