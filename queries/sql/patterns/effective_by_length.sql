-- How far effective attention departs from raw attention as sequences get longer. It follows Zhang (2019, 4.2). One row
-- per run and length in tokens.
--
-- tokens: The sequences' length in tokens.
-- null_dimension: The mean dimension of the null space, over heads and sequences.
-- correlation: The mean Pearson correlation of effective with raw attention.
SELECT run, tokens, count(DISTINCT seq) AS sequences, avg(null_dimension) AS null_dimension, avg(correlation) AS correlation
FROM null_spaces
GROUP BY run, tokens
