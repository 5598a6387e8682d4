-- Every per-head figure that a run has, in one long view. One row per run, head and metric.
--
-- metric: The figure's name. Where it has a further key, that follows after colons: dependency:word:obj.
-- value: The figure.
WITH figures AS (
    SELECT run, layer, head, metric, value
    FROM (SELECT run, layer, head, distance, abs_distance, entropy, entropy_norm, cls_entropy FROM head_stats)
    UNPIVOT (value FOR metric IN (distance, abs_distance, entropy, entropy_norm, cls_entropy))
    UNION ALL
    SELECT run, layer, head, metric, value
    FROM (SELECT run, layer, head, previous, self, next, sink, duplicate, induction FROM head_types)
    UNPIVOT (value FOR metric IN (previous, self, next, sink, duplicate, induction))
    UNION ALL
    SELECT run, layer, head, 'offset:' || delta, attention FROM relative_position WHERE abs(delta) > 1
    UNION ALL
    SELECT run, layer, head, 'special:' || special, attention FROM special_attention
    UNION ALL
    SELECT run, layer, head, 'pos_share:' || upos, share FROM pos_attention
    UNION ALL
    SELECT run, layer, head, 'pos:' || rule || ':' || upos, accuracy FROM pos_probe
    UNION ALL
    SELECT run, layer, head, 'dependency:' || rule || ':' || relation, accuracy FROM dependency_probe
    UNION ALL
    SELECT run, layer, head, 'coref:' || mention_type, accuracy FROM head_coref
    UNION ALL
    SELECT run, layer, head, 'aer', aer FROM alignment_probe
    UNION ALL
    SELECT run, layer, head, unnest(['variability', 'variability_norm']), unnest([variability, variability_norm])
    FROM head_variability
    UNION ALL
    SELECT
        run, layer, head,
        unnest(['jsd:', 'entropy_change:', 'variability_change:']) || base_run,
        unnest([jsd, entropy_change, variability_change])
    FROM head_change
    UNION ALL
    SELECT run, layer, head, unnest(['to_parent:', 'from_parent:']) || probe, unnest([to_parent, from_parent])
    FROM parse_weights
    UNION ALL
    SELECT
        run, layer, head,
        unnest(['accuracy_change', 'loss_change', 'margin_change']),
        unnest([accuracy_change, loss_change, margin_change])
    FROM head_ablation
    UNION ALL
    SELECT run, layer, head, concat_ws(':', 'patching', corrupt_run, part, method, direction, span), effect
    FROM head_patching
    WHERE meaningful
    UNION ALL
    SELECT run, layer, head, 'direct_effect', effect FROM head_direct_effect
    UNION ALL
    SELECT run, layer, head, unnest(['importance', 'importance_rank']), unnest([importance, rank]) FROM head_importance
    UNION ALL
    SELECT run, layer, head, measure, avg(value) FROM own_measures GROUP BY run, layer, head, measure
)

SELECT run, layer, head, metric, value::DOUBLE AS value
FROM figures
WHERE value IS NOT NULL
-- Sorting also gathers the branches, which DuckDB 1.5 can wait on for ever when it streams them.
ORDER BY run, metric, layer, head
