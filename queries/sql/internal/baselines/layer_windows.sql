-- Each stored layer's window, which is the key to its baselines. One row per run and layer.
--
-- reach: The layer's `window_tokens`, or 0 if it has no window, because a NULL would join nothing.
SELECT DISTINCT run, layer, coalesce(window_tokens, 0) AS reach
FROM main.heads
