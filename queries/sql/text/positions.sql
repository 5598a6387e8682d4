-- The words and special tokens that are in the matrix, with their sequence. One row per run, sequence and idx.
--
-- uniform_received: What `focus.received` would be for a head without a window that is even over the tokens it may see.
SELECT
    run, seq, idx, word, form, special, upos, doc, label, length,
    if(is_attended, received, NULL) AS uniform_received,
    is_source, sources, is_attended
FROM internal.placed_words
LEFT JOIN (SELECT * FROM internal.even_columns WHERE reach = 0) USING (run, seq, idx)
