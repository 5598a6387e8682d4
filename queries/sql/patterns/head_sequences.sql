-- A head's measures on one sequence, from the unrounded weights. One row per run, head and sequence.
-- A measure is NULL where the sequence has no such cells.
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
