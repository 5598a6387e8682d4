-- A metric in two runs, sequence by sequence: FROM compare_sequences('bert', 'tuned', 'entropy'). These are the pairs
-- that `compare_runs` tests, and the same runs are refused. One row per head and sequence that is in both runs and
-- truncated in neither.
--
-- value_a: The metric in run a.
-- value_b: The metric in run b.
-- diff: b minus a.
CREATE MACRO compare_sequences(a, b, metric, relation := 'main.head_sequences') AS TABLE
WITH both_values AS (
    SELECT layer, head, seq, value_a, value_b
    FROM (
        SELECT layer, head, seq, if(problem IS NULL, value, error(problem)) AS value_a
        FROM internal.metric_values(relation, metric)
        WHERE run = a
    )
    JOIN (
        SELECT layer, head, seq, if(problem IS NULL, value, error(problem)) AS value_b
        FROM internal.metric_values(relation, metric)
        WHERE run = b
    ) USING (layer, head, seq)
),

common AS (
    SELECT seq, x.doc, x.truncated OR y.truncated AS truncated
    FROM (SELECT seq, doc, truncated FROM main.sequences WHERE run = a) AS x
    JOIN (SELECT seq, truncated FROM main.sequences WHERE run = b) AS y USING (seq)
),

-- For a run that has a --measure of this name, the measure queries that mention the name.
measures AS (
    SELECT run, [sql FOR sql IN CAST(settings->'measure' AS VARCHAR[]) IF contains(lower(sql), lower(metric))] AS queries
    FROM main.runs
    WHERE run IN (a, b)
        AND lower(metric) IN [lower(name) FOR name IN measures]
        AND replace(relation, 'main.', '') IN ('head_sequences', 'own_measures')
),

paired AS (
    SELECT layer, head, seq, doc, value_a, value_b
    FROM both_values
    JOIN common USING (seq)
    WHERE NOT truncated AND value_a IS NOT NULL AND value_b IS NOT NULL
)

SELECT layer, head, seq, doc, value_a, value_b, value_b - value_a AS diff
FROM internal.why_not_comparable(a, b)
LEFT JOIN (SELECT queries AS queries_a FROM measures WHERE run = a) ON true
LEFT JOIN (SELECT queries AS queries_b FROM measures WHERE run = b) ON true
LEFT JOIN paired ON true
WHERE CASE
    WHEN problem IS NOT NULL THEN error(problem)
    WHEN NOT list_has_any(queries_a, queries_b) THEN error(
        'Runs ' || a || ' and ' || b || ' have ' || metric || ' from different --measure queries. Ingest one --like the other or, '
        || 'if they mean the same, give `own_measures` through a CTE.'
    )
    WHEN seq IS NOT NULL OR relation = 'main.head_sequences' THEN seq IS NOT NULL
    ELSE error(relation || ' has no ' || metric || ' for any head and sequence in both runs, so they cannot be '
        || 'compared on it. Give a relation with rows of both runs.')
END
