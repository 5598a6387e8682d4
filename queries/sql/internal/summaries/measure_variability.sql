-- Computes the rows of `head_variability` for one layer: FROM internal.measure_variability('bert', 1). One row per
-- head.
--
-- @needs all_weights, all_rows, one_text
CREATE MACRO internal.measure_variability(run, layer) AS TABLE
WITH means AS (
    SELECT head, src, dst, avg(weight) AS mean
    FROM main.attention
    WHERE attention.run = run AND attention.layer = layer
    GROUP BY head, src, dst
),

by_sequence AS (
    SELECT head, seq, sum(abs(weight - mean)) AS total
    FROM main.attention
    LEFT JOIN means USING (head, src, dst)
    WHERE attention.run = run AND attention.layer = layer
    GROUP BY head, seq
),

placed AS (
    SELECT head, doc, total AS variability, total / (2 * length) AS variability_norm
    FROM by_sequence
    JOIN main.sequences USING (seq)
    WHERE sequences.run = run
),

even_cells AS (
    SELECT seq, length, src, dst, if(dst BETWEEN first_seen AND last_seen, even_weight, 0) AS weight
    FROM (
        SELECT seq, length, idx AS src, first_seen, last_seen, even_weight, unnest(range(if(causal, idx + 1, length))) AS dst
        FROM main.row_sights
        JOIN internal.layer_windows ON layer_windows.run = row_sights.run AND layer_windows.reach = row_sights.reach
        JOIN main.runs ON runs.run = row_sights.run
        WHERE row_sights.run = run AND layer_windows.layer = layer
    )
),

even_gaps AS (
    SELECT seq, length, abs(weight - mean) AS total
    FROM even_cells
    LEFT JOIN (SELECT src, dst, avg(weight) AS mean FROM even_cells GROUP BY src, dst) USING (src, dst)
),

even AS (
    SELECT sum(total) / count(DISTINCT seq) AS uniform, sum(total / (2 * length)) / count(DISTINCT seq) AS uniform_norm
    FROM even_gaps
)

SELECT
    heads.layer, head, variability, n AS sequences, variability_stderr AS stderr, uniform,
    variability_norm, variability_norm_stderr, uniform_norm AS variability_norm_uniform, documents,
    variability_df AS df, variability_ci_low AS ci_low, variability_ci_high AS ci_high,
    variability_norm_ci_low, variability_norm_ci_high
FROM $checked_heads AS heads
LEFT JOIN clustered_means('placed', ['head'], ['variability', 'variability_norm'], shares := ['variability_norm'])
    USING (head)
CROSS JOIN even
CROSS JOIN (SELECT effective_documents(sequences) AS documents FROM main.documents WHERE documents.run = run)
WHERE heads.layer = layer
