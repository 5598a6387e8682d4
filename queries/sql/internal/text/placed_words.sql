-- `positions` without the baseline, which takes time to compute. One row per run, sequence and idx.
--
-- is_source: Whether the run keeps this position's row. It keeps all, but for --from-span, --from-last and the
--     source of a cross run.
-- sources: How many of the sequence's rows it keeps.
SELECT
    run, seq, idx, word, form, special, upos, doc, label, length,
    stored_sights.idx IS NULL OR first_seen IS NOT NULL AS is_source,
    coalesce(stored_sights.sources, length) AS sources,
    is_attended IS NOT FALSE AS is_attended,
    segment
FROM main.words
LEFT JOIN main.sequences USING (run, seq)
LEFT JOIN (SELECT * FROM main.stored_sights WHERE window_tokens IS NULL) AS stored_sights USING (run, seq, idx)
WHERE idx IS NOT NULL
