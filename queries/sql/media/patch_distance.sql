-- How far across the picture each head looks. A local head has a small distance. It follows Dosovitskiy et al. (2021,
-- 4.5). One row per run and head.
--
-- @needs rows_of_patches, placed_patches
-- distance: The mean over patches of the distance to the patches that they attend to, as a share of the picture's
--     diagonal. It is weighted by the attention among that picture's patches.
-- uniform: The same for a head that attends evenly to the patches that it may see.
WITH by_sequence AS (
    SELECT run, layer, head, doc, distance, uniform
    FROM patch_distance_sequences
    LEFT JOIN sequences USING (run, seq)
)
SELECT
    run, layer, head, distance, distance_sequences AS sequences, distance_stderr AS stderr, uniform,
    distance_df AS df, distance_ci_low AS ci_low, distance_ci_high AS ci_high
FROM clustered_means('by_sequence', ['run', 'layer', 'head'], ['distance', 'uniform'])
