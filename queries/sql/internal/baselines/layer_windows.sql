-- Each stored layer's window, by which it finds its baselines. One row per run and layer.
--
-- reach: The layer's `window_tokens`, or 0 if it has none, so that it can be joined on.
SELECT DISTINCT run, layer, coalesce(window_tokens, 0) AS reach
FROM main.heads
