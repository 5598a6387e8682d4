-- Attention from one form to another (Signorelli 2021, 4.2):
-- FROM token_to_token('bert', '[SEP]', '[SEP]'). One row per head.
--
-- attention: From each src_form, the mean weight on all the dst_forms, in the sequences that have both.
CREATE MACRO token_to_token(run, src_form, dst_form) AS TABLE
WITH sources AS (
    SELECT
        reach, seq, idx AS src, doc, first_seen, last_seen, even_weight,
        1 / count(*) OVER (PARTITION BY reach, seq) AS share
    FROM row_sights
    WHERE row_sights.run = run AND form = src_form AND first_seen IS NOT NULL
),

pairs AS (
    SELECT
        reach, seq, src, words.idx AS dst, doc, share,
        if(words.idx BETWEEN first_seen AND last_seen, share * even_weight, 0) AS uniform
    FROM sources
    JOIN words USING (seq)
    WHERE words.run = run AND words.form = dst_form AND words.idx IS NOT NULL
),

totals AS (
    SELECT layer, head, doc, sum(weight * share) AS total
    FROM attention
    JOIN (SELECT DISTINCT seq, src, dst, doc, share FROM pairs) USING (seq, src, dst)
    WHERE attention.run = run
    GROUP BY layer, head, doc
),

sizes AS (
    SELECT reach, doc, count(DISTINCT seq) AS sequences, sum(uniform) AS uniform_total FROM pairs GROUP BY reach, doc
)

SELECT
    heads.run, layer, head,
    sum(coalesce(total, 0)) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(coalesce(total, 0), sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM weighted_heads(run) AS heads
JOIN sizes USING (reach)
LEFT JOIN totals USING (layer, head, doc)
GROUP BY heads.run, layer, head
