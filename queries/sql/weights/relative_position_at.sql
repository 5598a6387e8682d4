-- `relative_position` for any delta, straight from `attention`: FROM relative_position_at('bert', -7).
-- One row per head.
--
-- attention: The mean weight from a position on the one delta away, in the sequences that have such a pair.
CREATE MACRO relative_position_at(run, delta) AS TABLE
WITH long_enough AS (
    SELECT
        reach, seq, doc,
        count(*) AS cells,
        avg(if(idx + delta BETWEEN first_seen AND last_seen, even_weight, 0)) AS uniform
    FROM row_sights
    WHERE row_sights.run = run AND first_seen IS NOT NULL AND idx + delta BETWEEN 0 AND length - 1
    GROUP BY reach, seq, doc
),

totals AS (
    SELECT layer, head, doc, sum(weight::DOUBLE / cells) AS total
    FROM attention
    JOIN (SELECT DISTINCT seq, doc, cells FROM long_enough) USING (seq)
    WHERE attention.run = run AND dst - src = delta
    GROUP BY layer, head, doc
),

sizes AS (
    SELECT reach, doc, count(*) AS sequences, sum(uniform) AS uniform_total FROM long_enough GROUP BY reach, doc
)

SELECT
    heads.run, layer, head,
    delta::INTEGER AS delta,
    sum(coalesce(total, 0)) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(coalesce(total, 0), sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM weighted_heads(run) AS heads
JOIN sizes USING (reach)
LEFT JOIN totals USING (layer, head, doc)
GROUP BY heads.run, layer, head
