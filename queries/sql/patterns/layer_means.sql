-- The mean over a layer's heads of each measure in `head_sequences`. One row per run, layer and metric.
--
-- metric: The name of the column of `head_sequences`.
-- value: The metric's mean over the layer's heads and the sequences.
WITH by_sequence AS (
    UNPIVOT (
        SELECT run, layer, seq, avg(COLUMNS(* EXCLUDE (run, layer, head, seq)))
        FROM head_measures
        GROUP BY run, layer, seq
    )
    ON COLUMNS(* EXCLUDE (run, layer, seq)) INTO NAME metric VALUE value
),

placed AS (
    SELECT run, layer, metric, value, doc FROM by_sequence JOIN sequences USING (run, seq)
),

even AS (
    UNPIVOT (
        SELECT run, coalesce(window_tokens, 0) AS reach, avg(COLUMNS(* EXCLUDE (run, seq, window_tokens)))
        FROM uniform_measures
        GROUP BY run, window_tokens
    )
    ON COLUMNS(* EXCLUDE (run, reach)) INTO NAME metric VALUE uniform
)

SELECT
    run, layer, metric, value, n AS sequences, value_stderr AS stderr, uniform, value_df AS df,
    if(internal.is_share(metric), value_ci_low, value - student_critical(df) * stderr) AS ci_low,
    if(internal.is_share(metric), value_ci_high, value + student_critical(df) * stderr) AS ci_high
FROM clustered_means('placed', ['run', 'layer', 'metric'], ['value'])
JOIN internal.layer_windows USING (run, layer)
JOIN even USING (run, reach, metric)
