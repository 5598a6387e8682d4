-- Each head's mean of the measures that you gave to `ingest --measure`. One row per run, head and measure.
--
-- mean: The measure's mean over the sequences that have a value.
WITH placed AS (
    SELECT run, layer, head, measure, value, doc FROM own_measures LEFT JOIN sequences USING (run, seq) WHERE value IS NOT NULL
)

SELECT
    run, layer, head, measure, value AS mean, n AS sequences, value_stderr AS stderr,
    value_df AS df, value_ci_low AS ci_low, value_ci_high AS ci_high
FROM clustered_means('placed', ['run', 'layer', 'head', 'measure'], ['value'])
