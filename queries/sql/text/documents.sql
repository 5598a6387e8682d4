-- The source documents that have a stored sequence. One row per run and document.
--
-- number: The document's place in the corpus, from 1. Skipped documents count, so that every model holds out the same
--     ones.
-- sequences: How many of its sequences are stored.
SELECT
    run,
    doc,
    coalesce(
        min(doc_number),
        -- Release 1.0 recorded no numbers. They can be worked out only if every input is a document of its own.
        CASE WHEN bool_and(doc = '(seq ' || min(seq) || ')' OR count(doc_number) = count(*)) OVER (PARTITION BY run)
            THEN min(seq) + 1
        END,
        row_number() OVER (PARTITION BY run ORDER BY min(seq))
    )::INTEGER AS number,
    count(*) AS sequences
FROM sequences
GROUP BY run, doc
