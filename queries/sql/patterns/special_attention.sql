-- Attention to each kind of special token, so that models compare (survey 3.1.2).
-- One row per run, head and special.
--
-- attention: The share of the head's attention that such tokens receive, in the sequences that have them.
WITH targets AS (
    SELECT
        run, seq, idx, special, doc, length, uniform_received,
        -- Count a sequence once, however often it has the target.
        idx = min(idx) OVER (PARTITION BY run, seq, special) AS is_first
    FROM positions
    WHERE special IS NOT NULL
),

by_document AS (
    SELECT
        run, layer, head, special,
        sum(received::DOUBLE / length) AS total,
        sum(uniform_received / length) AS uniform_total,
        sum(is_first::INTEGER)::BIGINT AS sequences
    FROM focus
    JOIN targets USING (run, seq, idx)
    GROUP BY run, layer, head, special, doc
)

SELECT
    run, layer, head, special,
    sum(total) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(total, sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM by_document
GROUP BY run, layer, head, special
