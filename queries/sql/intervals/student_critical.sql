-- How many standard errors a 95% interval reaches to each side, with df >= 1 degrees of freedom.
CREATE MACRO student_critical(df) AS
-- A least-squares fit of the quantile's logarithm as a polynomial in 1 / df, good to seven digits.
exp(
    0.672926096389
    + 1.210365196835 / df ^ 1 + 0.707558733979 / df ^ 2 + 0.152613764184 / df ^ 3 - 0.236564828686 / df ^ 4
    - 0.072189830676 / df ^ 5 + 0.238698507258 / df ^ 6 - 0.423416045809 / df ^ 7 + 0.803922016262 / df ^ 8
    - 0.986238320951 / df ^ 9 + 0.698369607837 / df ^ 10 - 0.267237048701 / df ^ 11 + 0.043282589371 / df ^ 12
)
