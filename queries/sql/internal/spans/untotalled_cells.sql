-- The weights from a span, in the sequences for which `span_totals` lacks the pair of spans:
-- FROM internal.untotalled_cells('bert', 'middle', 'opening'). One row per weight.
CREATE MACRO internal.untotalled_cells(run_name, src_name, dst_name) AS TABLE
SELECT layer, head, seq, src, dst, weight
FROM main.attention
SEMI JOIN (
    SELECT seq, idx AS src
    FROM main.span_words
    JOIN internal.span_pairs AS pairs USING (run, seq)
    WHERE pairs.run = run_name AND name = src_name AND pairs.src_span = src_name AND pairs.dst_span = dst_name
        AND NOT totalled
) USING (seq, src)
WHERE attention.run = run_name
