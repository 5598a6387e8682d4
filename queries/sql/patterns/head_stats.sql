-- How far and how broadly each head attends: its mean distance and entropy. It follows Signorelli (2021, 3.3 and 3.4).
-- One row per run and head.
--
-- @needs one_text for distance, abs_distance
SELECT
    run, layer, head, sequences,
    distance, distance_stderr, distance_uniform,
    abs_distance, abs_distance_stderr, abs_distance_uniform,
    entropy, entropy_stderr, entropy_uniform,
    entropy_norm, entropy_norm_stderr, entropy_norm_uniform, entropy_norm_sequences,
    cls_entropy, cls_entropy_stderr, cls_entropy_uniform, cls_entropy_sequences,
    distance_df, abs_distance_df, entropy_df, entropy_norm_df, cls_entropy_df,
    distance_ci_low, distance_ci_high,
    abs_distance_ci_low, abs_distance_ci_high,
    entropy_ci_low, entropy_ci_high,
    entropy_norm_ci_low, entropy_norm_ci_high,
    cls_entropy_ci_low, cls_entropy_ci_high
FROM internal.measure_means(['distance', 'abs_distance', 'entropy', 'entropy_norm', 'cls_entropy'])
