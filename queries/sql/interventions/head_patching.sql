-- The grid of `patchings`: heads one by one. One row per run, corrupt run, part, method, direction, span and head.
-- All the heads of a grid rest on the same pairs: see `patching_grids`.
--
-- left_out: How many pairs did not line up, and are in `unpatched`.
SELECT
    run, corrupt_run, part, method, direction, span, layer, head, effect, sequences, stderr, ci_low, ci_high,
    clean_margin, corrupt_margin, margin_change, meaningful, left_out, df
FROM internal.patch_effects(relation := 'patching_grids')
