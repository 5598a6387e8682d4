-- What `token_attention` and `special_attention` are made of: FROM target_attention(true).
-- One row per run, head, special and form. Unless `by_form`, form is NULL, and all words count as one target.
--
-- attention: The share of the head's attention that the target receives, in the sequences that have it.
CREATE MACRO target_attention(by_form) AS TABLE
WITH targets AS (
    SELECT
        run, seq, idx, if(by_form, form, NULL) AS form, special, doc, sources,
        -- Count a sequence once, however often it has the target.
        idx = min(idx) OVER (PARTITION BY run, seq, if(by_form, form, NULL), special) AS is_first
    FROM placed_words
    WHERE is_attended
),

by_document AS (
    SELECT
        run, layer, head, form, special,
        sum(received::DOUBLE / sources) AS total,
        sum(is_first::INTEGER)::BIGINT AS sequences
    FROM focus
    JOIN targets USING (run, seq, idx)
    GROUP BY run, layer, head, form, special, doc
),

by_head AS (
    SELECT
        run, layer, head, form, special,
        sum(total) / sum(sequences) AS attention,
        sum(sequences)::BIGINT AS sequences,
        clustered_stderr(total, sequences) AS stderr,
        nullif(count(*) - 1, 0)::DOUBLE AS df
    FROM by_document
    GROUP BY run, layer, head, form, special
),

even AS (
    SELECT run, reach, if(by_form, form, NULL) AS target, special, sum(received / sources) AS total
    FROM even_columns
    JOIN placed_words USING (run, seq, idx)
    GROUP BY run, reach, target, special
)

SELECT by_head.* EXCLUDE (df), even.total / sequences AS uniform, df
FROM by_head
JOIN layer_windows USING (run, layer)
JOIN even
    ON even.run = by_head.run AND even.reach = layer_windows.reach
    AND target IS NOT DISTINCT FROM form AND even.special IS NOT DISTINCT FROM by_head.special
