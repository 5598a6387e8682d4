-- Attention by relative position (thesis 3.2). One row per run, head and delta from -4 to 4.
--
-- attention: The mean weight from a position on the one delta away, in sequences longer than abs(delta).
WITH cells AS (
    SELECT
        run, layer, head, seq, doc,
        unnest(range(-4, 5))::INTEGER AS delta,
        unnest([back_4, back_3, back_2, previous, self, next, ahead_2, ahead_3, ahead_4]) AS attention
    FROM head_sequences
),

by_document AS (
    SELECT run, layer, head, delta, sum(attention) AS total, count(*) AS sequences
    FROM cells
    WHERE attention IS NOT NULL
    GROUP BY run, layer, head, delta, doc
),

by_head AS (
    SELECT
        run, layer, head, delta,
        sum(total) / sum(sequences) AS attention,
        sum(sequences)::BIGINT AS sequences,
        clustered_stderr(total, sequences) AS stderr
    FROM by_document
    GROUP BY run, layer, head, delta
),

even AS (
    SELECT
        run,
        unnest(range(-4, 5))::INTEGER AS delta,
        unnest([
            avg(back_4), avg(back_3), avg(back_2), avg(previous), avg(self),
            avg(next), avg(ahead_2), avg(ahead_3), avg(ahead_4)
        ]) AS uniform
    FROM uniform_measures
    GROUP BY run
)

SELECT run, layer, head, delta, attention, sequences, stderr, uniform
FROM by_head
JOIN even USING (run, delta)
