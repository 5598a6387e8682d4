-- Computes the rows of `token_attention` and `special_attention`: FROM internal.target_attention(true). Without
-- `by_form`, form is NULL and all words count as one target. One row per run, head, special and form.
--
-- @needs words
-- attention: The share of the head's attention that the word or special token gets, in the sequences that contain it.
CREATE MACRO internal.target_attention(by_form) AS TABLE
WITH targets AS (
    SELECT
        run, seq, idx, if(by_form, form, NULL) AS form, special, doc, sources,
        -- Count a sequence once, however often it has the target.
        idx = min(idx) OVER (PARTITION BY run, seq, if(by_form, form, NULL), special) AS is_first
    FROM internal.words_unless_kept(if(by_form, NULL, 'special_attention'))
    WHERE is_attended AND $is_word
),

-- A document's size is the number of its sequences that have the target. It is the same for every head.
sized AS (
    SELECT
        run, seq, idx, form, special, doc, sources,
        sum(is_first::INTEGER) OVER (PARTITION BY run, form, special, doc)::DOUBLE AS m,
        sum(is_first::INTEGER) OVER (PARTITION BY run, form, special) AS total,
        internal.document_weight(m, total) AS weight
    FROM targets
),

by_document AS (
    SELECT run, layer, head, form, special, sum(received::DOUBLE / sources) AS x, min(m) AS m, min(weight) AS weight
    FROM main.focus
    JOIN sized USING (run, seq, idx)
    GROUP BY run, layer, head, form, special, doc
),

by_head AS (
    SELECT
        run, layer, head, form, special,
        sum(x) / sum(m) AS attention,
        sum(m)::BIGINT AS sequences,
        internal.stderr_from_weighted_sums(sum(x), sum(m), sum(weight * x * x), sum(weight * x * m), sum(weight * m * m)) AS stderr,
        effective_documents(m) AS documents
    FROM by_document
    GROUP BY run, layer, head, form, special
),

even AS (
    SELECT run, reach, if(by_form, form, NULL) AS target, special, sum(received / sources) AS total
    FROM internal.even_columns
    JOIN internal.words_unless_kept(if(by_form, NULL, 'special_attention')) USING (run, seq, idx)
    GROUP BY run, reach, target, special
)

SELECT
    by_head.* EXCLUDE (documents),
    even.total / sequences AS uniform,
    degrees_of_freedom(documents) AS df,
    unnest(confidence_interval(attention, stderr, documents, kind != 'effective'))
FROM by_head
JOIN (SELECT run, kind FROM main.runs) USING (run)
JOIN internal.layer_windows USING (run, layer)
JOIN even
    ON even.run = by_head.run AND even.reach = layer_windows.reach
    AND target IS NOT DISTINCT FROM form AND even.special IS NOT DISTINCT FROM by_head.special
