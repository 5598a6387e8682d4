-- The baseline of `focus.received`: the total weight that each position gets from a head that attends evenly to the
-- tokens it may see. One row per run, reach, sequence and idx.
SELECT run, reach, seq, idx, received
FROM internal.even_received(false, unless_kept := 'even_columns')
