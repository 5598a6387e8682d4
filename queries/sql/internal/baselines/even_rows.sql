-- The kept rows of a head that is even over the tokens it may see, pooled like any other. They are held as stretches
-- of `token_cells`, which add up, so that no n x n table is made. One row per run, reach, sequence, src and stretch.
SELECT *
FROM internal.even_rows_unless_kept(NULL)
