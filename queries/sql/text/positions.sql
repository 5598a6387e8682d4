-- The words and special tokens that are in the matrix, with their sequence. One row per run, sequence and idx.
--
-- uniform_received: What `focus.received` would be for a head that attends evenly to all it may see.
SELECT
    words.run,
    words.seq,
    words.idx,
    words.word,
    words.form,
    words.special,
    words.upos,
    sequences.doc,
    sequences.label,
    sequences.length,
    CASE
        WHEN runs.causal
            THEN sum(1 / (words.idx + 1)) OVER (PARTITION BY words.run, words.seq ORDER BY words.idx DESC)
        ELSE 1
    END AS uniform_received
FROM words
JOIN sequences USING (run, seq)
JOIN runs USING (run)
WHERE words.idx IS NOT NULL
