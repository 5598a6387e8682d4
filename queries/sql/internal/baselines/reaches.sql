-- The window sizes for which a run's baselines are computed: each size that one of its layers has, and 0 for no window.
-- One row per run and reach.
--
-- reach: The window in tokens, or 0 for none.
SELECT run, reach, bool_or(chunked AND reach > 0) AS chunked
FROM (SELECT run, unnest([0, coalesce(window_tokens, 0)]) AS reach, chunked FROM main.heads)
GROUP BY run, reach
