-- The rows under `compare_runs`: FROM compare_sequences('bert', 'tuned', 'entropy').
-- One row per head and sequence that both runs have whole. Other text, or another level, is an error.
--
-- value_a: The metric, a column of `head_sequences`, in run a.
-- value_b: The same in run b.
-- diff: b minus a.
CREATE MACRO compare_sequences(a, b, metric) AS TABLE
WITH common AS (
    SELECT seq, x.doc, x.truncated OR y.truncated AS truncated
    FROM (SELECT seq, doc, truncated FROM sequences WHERE run = a) AS x
    JOIN (SELECT seq, truncated FROM sequences WHERE run = b) AS y USING (seq)
),

paired AS (
    SELECT layer, head, seq, doc, value_a, value_b
    FROM (SELECT layer, head, seq, struct_extract(x, metric)::DOUBLE AS value_a FROM head_sequences AS x WHERE run = a)
    JOIN (SELECT layer, head, seq, struct_extract(y, metric)::DOUBLE AS value_b FROM head_sequences AS y WHERE run = b)
        USING (layer, head, seq)
    JOIN common USING (seq)
    WHERE NOT truncated AND value_a IS NOT NULL AND value_b IS NOT NULL
)

SELECT layer, head, seq, doc, value_a, value_b, value_b - value_a AS diff
FROM comparison_problem(a, b)
LEFT JOIN paired ON true
WHERE CASE WHEN problem IS NULL THEN seq IS NOT NULL ELSE error(problem) END
