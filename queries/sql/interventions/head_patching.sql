-- The grid of `patchings`: heads one by one. One row per run, corrupt run, part, method, direction, span and head.
--
-- left_out: How many pairs did not line up, and are in `unpatched`.
SELECT
    run, corrupt_run, part, method, direction, span, layer, head, effect, sequences, stderr, ci_low, ci_high,
    clean_margin, corrupt_margin, margin_change, meaningful, left_out
FROM patchings
WHERE layer IS NOT NULL
