-- How much of the answer a head, an MLP or a set of them carries, after `attnwh patch`. It is measured as a share of
-- the difference between a clean and a corrupt input. One row per run and patch.
--
-- metric: What was measured: margin, probability or kl.
SELECT
    run, corrupt_run, part, method, direction, span, patched, layer, head, effect, sequences, stderr, ci_low, ci_high,
    clean_margin, corrupt_margin, margin_change, meaningful, left_out, df,
    metric, clean_metric, corrupt_metric, metric_change
FROM internal.patch_effects(relation := 'patching_sequences')
