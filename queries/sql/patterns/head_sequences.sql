-- Each head's measures on single sequences, such as its entropy and its attention to the previous word. They are
-- computed from the unrounded weights. A measure is NULL if the sequence has no positions that it applies to. One row
-- per run, head and sequence.
SELECT
    run,
    layer,
    head,
    seq,
    sequences.doc,
    sequences.label,
    sequences.length,
    back_4, back_3, back_2, previous, self, next, ahead_2, ahead_3, ahead_4,
    distance, abs_distance, entropy, entropy_norm, cls_entropy, sink, first_position, duplicate, induction
FROM head_measures
JOIN sequences USING (run, seq)
