-- `positions` without the baseline, which takes time to compute. One row per run, sequence and idx.
--
-- is_source: Whether the run keeps this position's row. Without --from-span or --from-last, it keeps all.
-- sources: How many of the sequence's rows it keeps.
SELECT
    run, seq, idx, word, form, special, upos, doc, label, length,
    stored_sights.idx IS NULL OR first_seen IS NOT NULL AS is_source,
    coalesce(stored_sights.sources, length) AS sources
FROM words
LEFT JOIN sequences USING (run, seq)
LEFT JOIN (SELECT * FROM stored_sights WHERE window_tokens IS NULL) AS stored_sights USING (run, seq, idx)
WHERE idx IS NOT NULL
