-- The relations that have no rows for a run, or lack some, because they cannot be exact for it.
-- One row per run and relation.
--
-- relation: The table or view.
-- reason: Why, and the remedy.
WITH reasons AS (
    SELECT run, ['attention', 'edges'] AS relations, weights_problem(run, stored) AS reason FROM runs WHERE stored = 'none'
    UNION ALL
    SELECT
        run,
        [
            'dependents', 'dependency_baseline', 'dependency_predictions', 'dependency_probe', 'best_dependency_heads',
            'pos_probe', 'best_pos_heads', 'probe_ranks', 'head_coref'
        ],
        rows_problem(run, sources)
    FROM runs
    WHERE sources != 'all'
    UNION ALL
    SELECT
        run,
        [
            'head_variability', 'head_similarity', 'head_map', 'layer_clustering', 'head_change', 'parse_probe',
            'parse_weights', 'parse_predictions'
        ],
        coalesce(weights_problem(run, stored), rows_problem(run, sources))
    FROM runs
    WHERE stored != 'all' OR sources != 'all'
    UNION ALL
    SELECT
        run,
        [
            'relative_position', 'dependents', 'dependency_baseline', 'dependency_predictions', 'dependency_probe',
            'best_dependency_heads', 'head_coref', 'head_variability', 'parse_probe', 'parse_weights', 'parse_predictions'
        ],
        square_problem(run, stack)
    FROM runs
    WHERE stack = 'cross'
    UNION ALL
    SELECT run, ['word_alignment', 'alignment_sequences', 'alignment_probe', 'best_alignment_heads'], problem
    FROM aligned_runs
    WHERE problem IS NOT NULL
    UNION ALL
    SELECT
        run,
        ['head_similarity', 'head_map', 'layer_clustering', 'head_change'],
        'Run ' || run || ' has effective attention, which has no JSD. Use another --kind.'
    FROM runs
    WHERE kind = 'effective' AND stored = 'all'
    UNION ALL
    SELECT run, ['span_attention'], 'Some spans were not totalled at ingest. ' || weights_problem(run, stored)
    FROM runs
    JOIN (SELECT DISTINCT run FROM span_pairs WHERE NOT totalled) USING (run)
    WHERE stored != 'all'
)

SELECT run, relation, min(reason) AS reason
FROM (SELECT run, unnest(relations) AS relation, reason FROM reasons)
GROUP BY run, relation
ORDER BY run, relation
