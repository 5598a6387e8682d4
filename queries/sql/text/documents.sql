-- The source documents that have a stored sequence. One row per run and document.
--
-- number: The document's place in the corpus, from 1. Skipped ones count, so that every model holds out the same.
-- sequences: How many of its sequences are stored.
WITH inputs AS (
    SELECT run, seq, doc, true AS stored FROM sequences
    UNION ALL
    SELECT run, seq, doc, false FROM skipped
),

named AS (
    -- Release 1.0 did not record a skipped input's document. It is known only where every input is its own.
    SELECT
        run, seq, stored,
        coalesce(doc, if(bool_and(doc = '(seq ' || seq || ')') OVER (PARTITION BY run), '(seq ' || seq || ')', NULL)) AS doc
    FROM inputs
)

SELECT
    run,
    doc,
    row_number() OVER (PARTITION BY run ORDER BY min(seq))::INTEGER AS number,
    count(*) FILTER (stored) AS sequences
FROM named
WHERE doc IS NOT NULL
GROUP BY run, doc
QUALIFY bool_or(stored)
