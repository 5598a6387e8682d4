-- What `head_means` and the comparisons read of a relation: FROM metric_values('focus', 'entropy').
-- The metric is one of its columns or, in `head_sequences` and `own_measures`, the name of a measure of your own.
-- One row per run, head and sequence.
--
-- value: The mean over the relation's rows for that head and sequence. NaN counts as NULL.
-- n: How many of those have a value.
-- problem: If the metric is neither a column nor one of this run's measures, the cause and the remedy.
-- by_name: Whether the relation can hold measures.
CREATE MACRO metric_values(relation, metric) AS TABLE
WITH given AS (
    -- COLUMNS must match something, so each of these matches `attnwh_none` too, which comes last.
    SELECT
        run, layer, head, seq,
        [UNPACK(COLUMNS(lambda name: lower(name) IN (lower(metric), 'attnwh_none'))::DOUBLE)] AS matches,
        coalesce(UNPACK(COLUMNS(lambda name: name IN ('measure', 'attnwh_none'))::VARCHAR)) AS measure,
        coalesce(UNPACK(TRY_CAST(COLUMNS(lambda name: name IN ('value', 'attnwh_none')) AS DOUBLE))) AS measured
    FROM (SELECT *, NULL AS attnwh_none FROM query_table(relation))
),

by_sequence AS (
    SELECT
        run, layer, head, seq,
        CASE WHEN min(measure) FILTER (number IS NOT NULL) < max(measure) FILTER (number IS NOT NULL)
            THEN error(relation || ' holds several measures. Give the name of one as the metric.')
            ELSE avg(number)
        END AS value,
        count(number) AS n,
        bool_or(is_column) AS is_column,
        count(measure) > 0 OR lower(relation) = 'head_sequences' AS by_name
    FROM (
        SELECT
            run, layer, head, seq, measure, len(matches) > 1 AS is_column,
            nullif(if(lower(measure) = lower(metric), measured, matches[1]), 'nan') AS number
        FROM given
        UNION ALL
        SELECT run, layer, head, seq, measure, false, value
        FROM main.own_measures
        WHERE lower(relation) = 'head_sequences' AND lower(measure) = lower(metric)
    )
    GROUP BY run, layer, head, seq
)

SELECT
    run, layer, head, seq, value, n, by_name,
    CASE WHEN NOT (is_column OR n > 0 OR by_name AND lower(metric) IN [lower(name) FOR name IN measures]) THEN
        relation || ' has no column ' || metric || if(by_name, ', nor has run ' || run || ' such a --measure', '')
        || '. `DESCRIBE ' || relation || '` lists its columns' || if(relation = 'head_sequences', ', such as entropy.', '.')
    END AS problem
FROM by_sequence
LEFT JOIN main.runs USING (run)
