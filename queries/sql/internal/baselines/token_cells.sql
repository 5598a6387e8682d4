-- Which position each of the model's tokens belongs to: the lists of `alignments`, unpacked. A token that two words
-- share has a row for each. One row per run, sequence, token and position.
SELECT *
FROM internal.token_cells_unless_kept(NULL)
