-- The critical value of Student's t for a 95% interval, with df >= 1 degrees of freedom. The interval extends this many
-- standard errors to each side.
CREATE MACRO student_critical(df) AS
-- A least-squares fit of the quantile's logarithm as a polynomial in 1 / df, good to seven digits. The highest power
-- comes first, for Horner's rule. `df` goes through a one-item list, since a lambda cannot hold a subquery.
[
    exp(list_reduce(
        '[0.043282589371, -0.267237048701, 0.698369607837, -0.986238320951, 0.803922016262, -0.423416045809,
        0.238698507258, -0.072189830676, -0.236564828686, 0.152613764184, 0.707558733979, 1.210365196835,
        0.672926096389]'::DOUBLE[],
        lambda so_far, coefficient: so_far / degrees + coefficient
    ))
    FOR degrees IN [df::DOUBLE]
][1]
