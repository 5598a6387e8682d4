-- Attention to each part of speech. One row per run, head and upos.
--
-- share: The share of the head's attention that it receives, over all sequences. With the specials, shares sum to 1.
-- lift: share / uniform.
WITH by_document AS (
    SELECT run, layer, head, upos, doc, sum(received::DOUBLE / length) AS x
    FROM focus
    JOIN positions USING (run, seq, idx)
    WHERE upos IS NOT NULL
    GROUP BY run, layer, head, upos, doc
),

by_head AS (
    SELECT run, layer, head, upos, sum(x) AS x, sum(x * x) AS xx, sum(x * sequences) AS xm
    FROM by_document
    JOIN documents USING (run, doc)
    GROUP BY run, layer, head, upos
),

sizes AS (
    SELECT run, count(*) AS documents, sum(sequences)::BIGINT AS m, sum(sequences ^ 2) AS mm
    FROM documents
    GROUP BY run
),

even AS (
    SELECT run, upos, sum(uniform_received / length) AS uniform_total FROM positions GROUP BY run, upos
)

SELECT
    run, layer, head, upos,
    x / m AS share,
    x / uniform_total AS lift,
    m AS sequences,
    stderr_from_sums(documents, x, m, xx, xm, mm) AS stderr,
    uniform_total / m AS uniform
FROM by_head
JOIN sizes USING (run)
JOIN even USING (run, upos)
