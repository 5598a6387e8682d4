-- What `token_attention` and `special_attention` are made of: FROM target_attention(true).
-- One row per run, head, special and form. Unless `by_form`, form is NULL, and all words count as one target.
--
-- attention: The share of the head's attention that the target receives, in the sequences that have it.
CREATE MACRO target_attention(by_form) AS TABLE
WITH targets AS (
    SELECT
        run, reach, seq, idx, if(by_form, form, NULL) AS form, special, doc, sources, uniform_received,
        -- Count a sequence once, however often it has the target.
        idx = min(idx) OVER (PARTITION BY run, reach, seq, if(by_form, form, NULL), special) AS is_first
    FROM row_sights
),

by_document AS (
    SELECT
        run, layer, head, form, special,
        sum(received::DOUBLE / sources) AS total,
        sum(uniform_received / sources) AS uniform_total,
        sum(is_first::INTEGER)::BIGINT AS sequences
    FROM focus
    JOIN layer_windows USING (run, layer)
    JOIN targets USING (run, reach, seq, idx)
    GROUP BY run, layer, head, form, special, doc
)

SELECT
    run, layer, head, form, special,
    sum(total) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(total, sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM by_document
GROUP BY run, layer, head, form, special
