-- The pairs of span names that attention can pass between. With --from-span alone, an attending span counts only if all
-- its rows are kept, because that flag also keeps the row before each span, which may end another span. In a cross run,
-- a name attends from its words in the target text, and is attended to at its words in the source text. One row per
-- run, sequence and pair.
--
-- src_span: The name of the attending span.
-- dst_span: The name of the attended span.
-- src_words: How many of the attending span's words have their rows kept.
-- dst_words: How many words the attended span has.
-- totalled: Whether `span_totals` has the pair.
WITH names AS (
    SELECT
        run, seq, name, words, count(*) FILTER (is_source) AS kept, count(*) FILTER (is_attended) AS attended,
        bool_or(attached) IS TRUE AS attached
    FROM main.span_words
    JOIN internal.placed_words USING (run, seq, idx)
    GROUP BY run, seq, name, words
),

pairs AS (
    SELECT
        run, seq, source.name AS src_span, target.name AS dst_span, source.kept AS src_words, target.attended AS dst_words,
        source.attached OR target.attached AS attached
    FROM names AS source
    JOIN names AS target USING (run, seq)
    JOIN main.runs USING (run)
    WHERE source.kept > 0 AND target.attended > 0 AND (
        source.kept = source.words - if(stack = 'cross', source.attended, 0) OR (settings->>'from_last') IS NOT NULL
    )
)

SELECT pairs.* EXCLUDE (attached), totals.seq IS NOT NULL AND NOT attached AS totalled
FROM pairs
LEFT JOIN (SELECT DISTINCT run, seq, src_span, dst_span FROM main.span_totals) AS totals USING (run, seq, src_span, dst_span)
