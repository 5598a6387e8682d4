-- The attention matrix of a head that attends evenly to the tokens it may see, pooled to words like any other head. To
-- avoid an n x n table, each row of the matrix is held as ranges of `token_cells` whose weights add up. One row per
-- run, reach, sequence, src and range.
SELECT *
FROM internal.even_rows_unless_kept(NULL)
