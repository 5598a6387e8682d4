-- What `focus.received` would be for the head of `even_rows`. One row per run, reach, sequence and idx.
SELECT run, reach, seq, idx, received
FROM internal.even_received(false, unless_kept := 'even_columns')
