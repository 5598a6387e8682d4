-- The rows under `compare_runs`: FROM compare_sequences('bert', 'tuned', 'entropy').
-- One row per head and sequence that both runs have whole. Other text, or another level, is an error.
--
-- value_a: The metric, a column of `head_sequences`, in run a.
-- value_b: The same in run b.
-- diff: b minus a.
CREATE MACRO compare_sequences(a, b, metric) AS TABLE
WITH common AS (
    SELECT seq, x.doc, x.text = y.text AS same, x.truncated OR y.truncated AS truncated
    FROM (SELECT seq, doc, text, truncated FROM sequences WHERE run = a) AS x
    JOIN (SELECT seq, text, truncated FROM sequences WHERE run = b) AS y USING (seq)
),

verdict AS (
    SELECT CASE
        WHEN NOT EXISTS (FROM runs WHERE run = a) THEN weights_problem(a, NULL)
        WHEN NOT EXISTS (FROM runs WHERE run = b) THEN weights_problem(b, NULL)
        WHEN (SELECT level FROM runs WHERE run = a) != (SELECT level FROM runs WHERE run = b)
            THEN 'Runs ' || a || ' and ' || b || ' differ in level. Ingest both with the same --level.'
        WHEN NOT bool_and(same)
            THEN 'Runs ' || a || ' and ' || b || ' have different text at seq ' || min(seq) FILTER (NOT same)
                || '. Ingest both from one corpus.'
        WHEN count(*) FILTER (NOT truncated) = 0
            THEN 'Runs ' || a || ' and ' || b || ' have no whole sequence in common. Ingest both from one corpus.'
    END AS problem
    FROM common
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
FROM verdict
LEFT JOIN paired ON true
WHERE CASE WHEN problem IS NULL THEN seq IS NOT NULL ELSE error(problem) END
