-- The weights from a span, in the sequences where `span_totals` lacks the pair:
-- FROM untotalled_cells('bert', 'middle', 'opening'). One row per weight.
CREATE MACRO untotalled_cells(run, src_span, dst_span) AS TABLE
SELECT layer, head, seq, src, dst, weight
FROM attention
SEMI JOIN (
    SELECT seq, idx AS src
    FROM span_words AS source
    JOIN span_pairs AS pairs USING (seq)
    WHERE source.run = run AND source.name = src_span
        AND pairs.run = run AND pairs.src_span = src_span AND pairs.dst_span = dst_span AND NOT totalled
) USING (seq, src)
WHERE attention.run = run
