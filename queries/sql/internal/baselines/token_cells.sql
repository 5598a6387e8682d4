-- `alignments` cell by cell. One row per run, sequence, token, and position that the token belongs to.
SELECT *
FROM internal.token_cells_unless_kept(NULL)
