-- How many standard errors a 95% interval reaches to each side, with df degrees of freedom.
CREATE MACRO student_critical(df) AS
-- Newton's method on `student_p`, from the normal distribution's value. The divisor is twice the density.
list_reduce(
    range(9)::DOUBLE[],
    lambda guess, turn: guess + (student_p(guess, df) - 0.05)
        / (2 * exp(lgamma((df + 1) / 2) - lgamma(df / 2)) / sqrt(df * pi()) * pow(1 + guess ^ 2 / df, -(df + 1) / 2)),
    1.96::DOUBLE
)
