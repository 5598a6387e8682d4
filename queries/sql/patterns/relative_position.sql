-- Attention by relative position (thesis 3.2). One row per run, head and delta from -4 to 4.
--
-- attention: The mean weight from a position on the one delta away, in sequences longer than abs(delta).
WITH by_document AS (
    SELECT
        run, layer, head,
        unnest(range(-4, 5))::INTEGER AS delta,
        unnest([
            sum(back_4), sum(back_3), sum(back_2), sum(previous), sum(self),
            sum(next), sum(ahead_2), sum(ahead_3), sum(ahead_4)
        ]) AS total,
        unnest([
            count(back_4), count(back_3), count(back_2), count(previous), count(self),
            count(next), count(ahead_2), count(ahead_3), count(ahead_4)
        ]) AS sequences
    FROM head_sequences
    GROUP BY run, layer, head, doc
),

by_head AS (
    SELECT
        run, layer, head, delta,
        sum(total) / sum(sequences) AS attention,
        sum(sequences)::BIGINT AS sequences,
        clustered_stderr(total, sequences) AS stderr
    FROM by_document
    WHERE total IS NOT NULL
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
