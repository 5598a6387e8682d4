-- A relation's metric by head and sequence, as `head_means` and the comparisons read it:
-- FROM internal.metric_values('focus', 'entropy'). The metric is one of the relation's columns or, for `head_sequences`
-- and `own_measures`, the name of a `--measure`. One row per run, head and sequence, and per value of the relation's
-- column `grouped_by` if it has that.
--
-- value: The mean over the relation's rows for that head and sequence. NaN counts as NULL.
-- n: How many of those rows have a value.
-- problem: If the metric is neither a column nor one of this run's measures, the cause and the remedy.
-- by_name: Whether the relation can hold a `--measure`.
-- own_group: The value of the column `grouped_by` as text, or NULL.
CREATE MACRO internal.metric_values(relation, metric, grouped_by := 'attnwh_none') AS TABLE
-- COLUMNS must match something, so each of these matches `attnwh_none` too, which comes last.
WITH given AS (
    SELECT
        run, layer, head, seq,
        [UNPACK(COLUMNS(lambda name: lower(name) IN (lower(metric), 'attnwh_none'))::DOUBLE)] AS matches,
        coalesce(UNPACK(COLUMNS(lambda name: name IN ('measure', 'attnwh_none'))::VARCHAR)) AS measure,
        coalesce(UNPACK(TRY_CAST(COLUMNS(lambda name: name IN ('value', 'attnwh_none')) AS DOUBLE))) AS measured,
        coalesce(UNPACK(COLUMNS(lambda name: lower(name) IN (lower(grouped_by), 'attnwh_none'))::VARCHAR)) AS own_group
    FROM (
        -- `query_table` would take a caller's CTE even for a name with its schema, such as the default.
        SELECT *, NULL AS attnwh_none
        FROM query(if(
            regexp_full_match(relation, 'main\.\w+'),
            'FROM ' || relation,
            'FROM query_table(' || chr(39) || replace(relation, chr(39), chr(39) || chr(39)) || chr(39) || ')'
        ))
    )
),

by_sequence AS (
    -- The usual relation has one row for each sequence, so it needs no grouping. Without `main.` it may be a CTE.
    SELECT
        run, layer, head, seq, matches[1] AS value, (value IS NOT NULL)::BIGINT AS n,
        len(matches) > 1 AS is_column, true AS by_name, NULL::VARCHAR AS own_group
    FROM (
        SELECT *, [UNPACK(COLUMNS(lambda name: lower(name) IN (lower(metric), 'attnwh_none'))::DOUBLE)] AS matches
        FROM (SELECT *, NULL AS attnwh_none FROM main.head_sequences)
    )
    WHERE relation = 'main.head_sequences'
    UNION ALL
    SELECT run, layer, head, seq, value, (value IS NOT NULL)::BIGINT, false, true, NULL
    FROM main.own_measures
    WHERE relation = 'main.head_sequences' AND lower(measure) = lower(metric)
    UNION ALL
    SELECT
        run, layer, head, seq,
        CASE WHEN min(measure) FILTER (number IS NOT NULL) < max(measure) FILTER (number IS NOT NULL)
            THEN error(relation || ' holds several measures. Give the name of one as the metric.')
            ELSE avg(number)
        END,
        count(number), bool_or(len(matches) > 1), count(measure) > 0 OR relation = 'head_sequences', own_group
    FROM (
        SELECT *, nullif(coalesce(own_value, if(lower(measure) = lower(metric), measured, matches[1])), 'nan') AS number
        FROM given
        LEFT JOIN (
            SELECT run, layer, head, seq, value AS own_value
            FROM main.own_measures
            WHERE relation = 'head_sequences' AND lower(measure) = lower(metric)
        ) USING (run, layer, head, seq)
    )
    WHERE relation != 'main.head_sequences'
    GROUP BY run, layer, head, seq, own_group
)

SELECT
    run, layer, head, seq, value, n, by_name, own_group,
    CASE WHEN NOT (is_column OR n > 0 OR by_name AND lower(metric) IN [lower(name) FOR name IN measures]) THEN
        replace(relation, 'main.', '') || ' has no column ' || metric || if(by_name, ', nor has run ' || run || ' such a --measure', '')
        || '. `DESCRIBE ' || replace(relation, 'main.', '') || '` lists its columns'
        || if(relation IN ('head_sequences', 'main.head_sequences'), ', such as entropy.', '.')
    END AS problem
FROM by_sequence
LEFT JOIN main.runs USING (run)
