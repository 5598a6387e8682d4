-- Attention from one form to another (Signorelli 2021, 4.2):
-- FROM token_to_token('bert', '[SEP]', '[SEP]'). One row per head.
--
-- attention: From each src_form, the mean weight on all the dst_forms, in the sequences that have both.
CREATE MACRO token_to_token(run, src_form, dst_form) AS TABLE
WITH sources AS (
    SELECT seq, idx AS src, doc, length, 1 / count(*) OVER (PARTITION BY seq) AS share
    FROM positions
    WHERE positions.run = run AND form = src_form
),

pairs AS (
    SELECT
        seq, src, words.idx AS dst, doc, share,
        share * if(runs.causal, (words.idx <= src)::INTEGER / (src + 1), 1 / length) AS uniform
    FROM sources
    JOIN words USING (seq)
    JOIN runs ON runs.run = words.run
    WHERE words.run = run AND words.form = dst_form AND words.idx IS NOT NULL
),

totals AS (
    SELECT layer, head, doc, sum(weight * share) AS total
    FROM attention
    JOIN pairs USING (seq, src, dst)
    WHERE attention.run = run
    GROUP BY layer, head, doc
),

sizes AS (
    SELECT doc, count(DISTINCT seq) AS sequences, sum(uniform) AS uniform_total FROM pairs GROUP BY doc
)

SELECT
    heads.run, layer, head,
    sum(coalesce(total, 0)) / sum(sequences) AS attention,
    sum(sequences)::BIGINT AS sequences,
    clustered_stderr(coalesce(total, 0), sequences) AS stderr,
    sum(uniform_total) / sum(sequences) AS uniform
FROM whole_heads(run) AS heads
JOIN sizes ON true
LEFT JOIN totals USING (layer, head, doc)
GROUP BY heads.run, layer, head
