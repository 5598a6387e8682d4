-- The windows that a run has baselines for: those of its layers, and none. One row per run and reach.
--
-- reach: The window, as in `layer_windows`.
SELECT run, reach, bool_or(chunked AND reach > 0) AS chunked
FROM (SELECT run, unnest([0, coalesce(window_tokens, 0)]) AS reach, chunked FROM main.heads)
GROUP BY run, reach
