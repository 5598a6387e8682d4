-- The grid of `patchings`: heads one by one. One row per run, corrupt run, part, method, direction, span and head.
--
-- corrupt_run: The run that has the corrupt inputs.
-- part: What was patched: output, query, key, value or pattern.
-- method: exact, or gradient.
-- direction: restore puts the clean part into the corrupt input, and break the reverse.
-- span: The span that --at named; NULL for every position.
-- left_out: How many pairs did not line up, and are in `unpatched`.
SELECT
    run, corrupt_run, part, method, direction, span, layer, head, effect, sequences, stderr, ci_low, ci_high,
    clean_margin, corrupt_margin, margin_change, meaningful, left_out
FROM patchings
WHERE layer IS NOT NULL
