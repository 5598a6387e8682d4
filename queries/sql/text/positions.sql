-- The words and special tokens that are in the matrix, with their sequence. One row per run, sequence and idx.
--
-- is_source: Whether the run keeps this position's row. Without --from-span or --from-last, it keeps all.
-- sources: How many of the sequence's rows it keeps.
-- uniform_received: What `focus.received` would be for a head without a window that attends evenly to all it may see.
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
        WHEN stored_sights.idx IS NOT NULL THEN stored_sights.uniform_received
        WHEN runs.causal
            THEN sum(1 / (words.idx + 1)) OVER (PARTITION BY words.run, words.seq ORDER BY words.idx DESC)
        ELSE 1
    END AS uniform_received,
    stored_sights.idx IS NULL OR first_seen IS NOT NULL AS is_source,
    coalesce(stored_sights.sources, sequences.length) AS sources
FROM words
JOIN sequences USING (run, seq)
-- Given an inner join on `run` alone, DuckDB expects words x sequences rows, and would hold all of `focus` instead.
LEFT JOIN runs USING (run)
LEFT JOIN (SELECT * FROM stored_sights WHERE window_tokens IS NULL) AS stored_sights USING (run, seq, idx)
WHERE words.idx IS NOT NULL
