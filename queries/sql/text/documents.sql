-- The source documents. One row per run and document.
--
-- number: The document's place in the corpus, from 1.
-- sequences: How many of its sequences are stored.
SELECT
    run,
    doc,
    row_number() OVER (PARTITION BY run ORDER BY min(seq))::INTEGER AS number,
    count(*) AS sequences
FROM sequences
GROUP BY run, doc
