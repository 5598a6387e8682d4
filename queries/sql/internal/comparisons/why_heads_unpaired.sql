-- Why a head of one run cannot be paired with the head of the same number in another:
-- FROM internal.why_heads_unpaired('bert', 'tuned'). One row.
--
-- problem: The cause and the remedy, or NULL if the heads can be paired.
CREATE MACRO internal.why_heads_unpaired(a, b) AS TABLE
-- Before format 7 a run did not record its model's type. Different tokens for the same text then show another model.
WITH tokens AS (
    SELECT avg(len(list_intersect(x.token_ids, y.token_ids)) / len(list_distinct(x.token_ids))) AS alike
    FROM (SELECT seq, text, token_ids FROM main.sequences WHERE run = a AND seq < 100) AS x
    JOIN (SELECT seq, text, token_ids FROM main.sequences WHERE run = b AND seq < 100) AS y USING (seq, text)
),

difference AS (
    SELECT x.run AS run_a, y.run AS run_b, x.stack != y.stack AS other_stack,
    x.modality = 'text' AND y.modality = 'text' AS of_text,
    CASE
        WHEN x.model_type != y.model_type THEN 'are of a ' || x.model_type || ' and a ' || y.model_type || ' model'
        WHEN (x.layers, x.heads, x.causal) != (y.layers, y.heads, y.causal) THEN
            'differ in shape, with ' || x.layers || ' layers of ' || x.heads || if(x.causal, ' causal', '') || ' heads and '
            || y.layers || ' layers of ' || y.heads || if(y.causal, ' causal', '') || ' heads'
        WHEN (x.model_type IS NULL OR y.model_type IS NULL) AND x.model_hash != y.model_hash AND alike < 0.5
            THEN 'are of models that cut the same text into different tokens'
    END AS how
    FROM tokens
    LEFT JOIN (FROM main.runs WHERE run = a) AS x ON true
    LEFT JOIN (FROM main.runs WHERE run = b) AS y ON true
)

SELECT CASE
    WHEN run_a IS NULL THEN internal.no_such_run(a)
    WHEN run_b IS NULL THEN internal.no_such_run(b)
    WHEN other_stack THEN 'Runs ' || a || ' and ' || b || ' differ in stack. Ingest both with the same --stack.'
    ELSE 'Runs ' || a || ' and ' || b || ' ' || how || ', so heads of the same number have nothing in common. '
        || 'Give two versions of one model, '
        || if(of_text, 'find the heads that correspond with `attnwh analyze match`, ', '')
        || 'or set the runs side by side in `layer_means`' || if(of_text, ' or `best_dependency_heads`.', '.')
END AS problem
FROM difference
