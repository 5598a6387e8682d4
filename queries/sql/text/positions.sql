-- The words, special tokens, patches and frames that are positions of the attention matrix. One row per run, sequence
-- and idx.
--
-- uniform_received: The baseline of `focus.received`: its value for a head without a window that attends evenly to the
--     tokens it may see.
SELECT
    run, seq, idx, word, form, special, upos, doc, label, length,
    if(is_attended, received, NULL) AS uniform_received,
    is_source, sources, is_attended, modality
FROM internal.placed_words
LEFT JOIN (SELECT * FROM internal.even_columns WHERE reach = 0) USING (run, seq, idx)
