-- `relative_position` for any delta, straight from `attention`: FROM relative_position_at('bert', -7).
-- One row per head.
--
-- attention: The mean weight from a position on the one delta away, in sequences longer than abs(delta).
CREATE MACRO relative_position_at(run, delta) AS TABLE
WITH long_enough AS (
    SELECT
        seq, doc,
        length - abs(delta) AS cells,
        CASE
            WHEN NOT runs.causal THEN 1 / length
            WHEN delta > 0 THEN 0
            ELSE list_avg(list_transform(range(abs(delta), length), lambda i: 1 / (i + 1)))
        END AS uniform
    FROM sequences
    JOIN runs ON runs.run = sequences.run
    WHERE sequences.run = run AND length > abs(delta)
),

totals AS (
    SELECT layer, head, doc, sum(weight::DOUBLE / cells) AS total
    FROM attention
    JOIN long_enough USING (seq)
    WHERE attention.run = run AND dst - src = delta
    GROUP BY layer, head, doc
),

sizes AS (
    SELECT doc, count(*) AS sequences, sum(uniform) AS uniform_total FROM long_enough GROUP BY doc
)

SELECT
    heads.run, layer, head,
    delta::INTEGER AS delta,
    sum(coalesce(total, 0)) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(coalesce(total, 0), sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM whole_heads(run) AS heads
JOIN sizes ON true
LEFT JOIN totals USING (layer, head, doc)
GROUP BY heads.run, layer, head
