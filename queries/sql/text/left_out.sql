-- The relations that have no rows for a run, or lack some rows or figures, because they cannot be exact for it.
-- One row per run and relation.
--
-- relation: The table or view.
-- reason: Why, and the remedy.
WITH reasons AS (
    SELECT run, ['attention', 'edges'] AS relations, weights_problem(run, stored) AS reason FROM runs WHERE stored = 'none'
    UNION ALL
    SELECT
        run,
        ['attention', 'edges'],
        'Run ' || run || ' was ingested with --min-weight or --top-k, so its small weights have no rows. A sum of the '
        || 'others is too low, and their mean too high. For all the weights, ingest it without those flags.'
    FROM runs
    WHERE stored = 'sparse'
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
    UNION ALL
    SELECT
        run,
        ['lookback', 'span_ranking'],
        'Some spans of run ' || run || ' were not totalled at ingest. Where a head''s weights on them are within the '
        || 'rounding error, its lookback or rank is NULL. Give the spans with the corpus, or use --precision float32.'
    FROM runs
    JOIN (SELECT DISTINCT run FROM span_pairs WHERE NOT totalled) USING (run)
    WHERE stored = 'all' AND rounding_error(settings) > 0
    UNION ALL
    SELECT
        run,
        ['attention_budget'],
        'Run ' || run || ' has learned sinks. A sequence does not count for a head if one of its rows is left with no '
        || 'more than the rounding error, which is smaller with --precision float32.'
    FROM runs
    JOIN (SELECT DISTINCT run FROM focus WHERE absorbed > 0) USING (run)
    WHERE stored = 'all'
    UNION ALL
    SELECT
        run,
        [relation],
        'Some of its figures for run ' || run || ' are NULL, because the weights under them are within the rounding '
        || 'error. Ingest with --precision float32.'
    FROM (
        SELECT DISTINCT run, 'head_similarity' AS relation FROM head_similarity WHERE cosine IS NULL
        UNION ALL
        SELECT DISTINCT run, 'head_change' FROM head_change WHERE variability_change IS NULL
    )
    JOIN runs USING (run)
    WHERE stack != 'cross' OR relation = 'head_similarity'
    UNION ALL
    SELECT
        run,
        [relation],
        'An earlier attnwh computed it for run ' || run || ', with standard errors that are too small where documents '
        || 'differ in size, so they are NULL. Repeat `attnwh ' || command || '`.'
    FROM (
        SELECT DISTINCT run, 'head_variability' AS relation, 'analyze variability' AS command
        FROM head_variability WHERE documents IS NULL
        UNION ALL SELECT DISTINCT run, 'head_similarity', 'analyze similarity' FROM head_similarity WHERE documents IS NULL
        UNION ALL SELECT DISTINCT run, 'head_change', 'analyze change' FROM head_change WHERE documents IS NULL
        UNION ALL SELECT DISTINCT run, 'parse_probe', 'analyze parse' FROM parse_probe WHERE documents IS NULL
        UNION ALL SELECT DISTINCT run, 'saliency', 'analyze saliency' FROM saliency WHERE documents IS NULL
        UNION ALL SELECT DISTINCT run, 'pruning_curve', 'prune' FROM pruning_curve WHERE documents IS NULL
    )
)

SELECT run, relation, min(reason) AS reason
FROM (SELECT run, unnest(relations) AS relation, reason FROM reasons)
GROUP BY run, relation
ORDER BY run, relation
