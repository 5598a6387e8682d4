-- How far and how broadly a head attends (Signorelli 2021, 3.3, 3.4). One row per run and head.
SELECT
    run, layer, head, sequences,
    distance, distance_stderr, distance_uniform,
    abs_distance, abs_distance_stderr, abs_distance_uniform,
    entropy, entropy_stderr, entropy_uniform,
    entropy_norm, entropy_norm_stderr, entropy_norm_uniform, entropy_norm_sequences,
    cls_entropy, cls_entropy_stderr, cls_entropy_uniform, cls_entropy_sequences,
    distance_df, abs_distance_df, entropy_df, entropy_norm_df, cls_entropy_df
FROM measure_means(['distance', 'abs_distance', 'entropy', 'entropy_norm', 'cls_entropy'])
