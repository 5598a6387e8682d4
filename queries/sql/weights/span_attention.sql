-- Attention from one named span to another, or to itself. One row per run, head, sequence and pair of names.
-- It refuses a run whose weights are not all stored.
--
-- src_span: The name of the attending span.
-- dst_span: The name of the attended span.
-- attention: The mean over the source's words of the sum over the target's.
-- src_words: How many words the source has.
-- dst_words: How many words the target has.
WITH totals AS (
    SELECT
        attention.run, layer, head, attention.seq, source.name AS src_span, target.name AS dst_span,
        sum(weight) AS total
    FROM attention
    -- LEFT keeps `attention` on the streaming side of the joins.
    LEFT JOIN span_words AS source
        ON source.run = attention.run AND source.seq = attention.seq AND source.idx = attention.src
    LEFT JOIN span_words AS target
        ON target.run = attention.run AND target.seq = attention.seq AND target.idx = attention.dst
    GROUP BY attention.run, layer, head, attention.seq, source.name, target.name
),

pairs AS (
    SELECT
        run, seq, doc, label,
        source.name AS src_span, target.name AS dst_span, source.words AS src_words, target.words AS dst_words,
        sum(if(causal, (target.idx <= source.idx)::INTEGER / (source.idx + 1), 1 / length)) / source.words AS uniform
    FROM span_words AS source
    JOIN span_words AS target USING (run, seq)
    JOIN sequences USING (run, seq)
    JOIN runs USING (run)
    -- The length is named so that the check waits for a run's spans, and passes over runs that have none.
    WHERE CASE WHEN stored = 'all' OR length + source.idx < 0 THEN true ELSE error(weights_problem(run, stored)) END
    GROUP BY run, seq, doc, label, source.name, target.name, source.words, target.words
)

SELECT
    run, layer, head, seq, doc, label, src_span, dst_span,
    coalesce(total, 0) / src_words AS attention,
    uniform, src_words, dst_words
FROM heads
JOIN pairs USING (run)
LEFT JOIN totals USING (run, layer, head, seq, src_span, dst_span)
