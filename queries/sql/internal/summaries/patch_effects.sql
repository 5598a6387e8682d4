-- Computes the rows of `patchings` from any relation with the columns of `patching_grids`:
-- FROM internal.patch_effects(relation := 'patching_sequences'). One row per run and patch.
--
-- effect: How much of the gap between the clean and the corrupt metric the patch closes: 0 for none and 1 for all. It
--     is a ratio of sums over the pairs, and is negative for a head that works against the answer.
-- clean_margin: `clean_metric` if the metric is the margin, and otherwise NULL.
-- corrupt_margin: `corrupt_metric` if the metric is the margin, and otherwise NULL.
-- margin_change: `metric_change` if the metric is the margin, and otherwise NULL.
-- clean_metric: The mean metric on the clean inputs.
-- corrupt_metric: The mean metric of the same answers and foils on the corrupt inputs.
-- metric_change: The mean change in the metric of the input that is patched.
-- meaningful: Whether the clean and corrupt metrics differ by more than 0.1 for a margin, or 0.01 for the others and,
--     given two documents or more, the 95% interval of their difference excludes 0. If not, `effect` is a ratio of
--     noise and means nothing.
CREATE MACRO internal.patch_effects(relation) AS TABLE
SELECT
    run, corrupt_run, part, method, direction, span, patched, layer, head,
    if(direction = 'restore', 1, -1) * share + 0 AS effect, -- never -0
    sequences, stderr, unnest(confidence_interval(effect, stderr, documents, false)),
    if(metric = 'margin', clean_metric, NULL) AS clean_margin,
    if(metric = 'margin', corrupt_metric, NULL) AS corrupt_margin,
    if(metric = 'margin', metric_change, NULL) AS margin_change,
    internal.is_meaningful(metric, clean_metric - corrupt_metric, gap_stderr, documents) AS meaningful,
    left_out, degrees_of_freedom(documents) AS df, metric, clean_metric, corrupt_metric, metric_change
FROM internal.gap_shares(
    relation,
    ['run', 'corrupt_run', 'part', 'method', 'direction', 'span', 'metric', 'patched', 'layer', 'head', 'left_out']
)
