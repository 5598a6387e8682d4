-- Attention to each part of speech. One row per run, head and upos.
--
-- share: The share of the head's attention that it receives, over all sequences. With the specials, shares sum to 1.
-- lift: share / uniform.
WITH targets AS (
    -- Numbers for the tags and documents, which are far cheaper to group by than their names.
    SELECT
        run, seq, idx, sources, documents.number, documents.sequences AS m,
        dense_rank() OVER (PARTITION BY run ORDER BY upos)::INTEGER AS tag
    FROM placed_words
    LEFT JOIN documents USING (run, doc)
    WHERE upos IS NOT NULL AND is_attended
),

by_document AS (
    SELECT run, layer, head, tag, min(m) AS m, sum(received::DOUBLE / sources) AS x
    FROM focus
    JOIN targets USING (run, seq, idx)
    GROUP BY run, layer, head, tag, number
),

by_head AS (
    SELECT run, layer, head, tag, sum(x) AS x, sum(x * x) AS xx, sum(x * m) AS xm
    FROM by_document
    GROUP BY run, layer, head, tag
),

sizes AS (
    SELECT run, count(*) AS documents, sum(sequences)::BIGINT AS m, sum(sequences ^ 2) AS mm
    FROM documents
    GROUP BY run
),

even AS (
    SELECT
        run, reach, upos,
        dense_rank() OVER (PARTITION BY run ORDER BY upos)::INTEGER AS tag,
        sum(received / sources) AS uniform_total
    FROM even_columns
    JOIN placed_words USING (run, seq, idx)
    WHERE upos IS NOT NULL AND is_attended
    GROUP BY run, reach, upos
)

SELECT
    run, layer, head, upos,
    x / m AS share,
    x / nullif(uniform_total, 0) AS lift,
    m AS sequences,
    stderr_from_sums(documents, x, m, xx, xm, mm) AS stderr,
    uniform_total / m AS uniform,
    nullif(documents - 1, 0)::DOUBLE AS df
FROM by_head
JOIN sizes USING (run)
JOIN layer_windows USING (run, layer)
JOIN even USING (run, reach, tag)
