-- The two-sided p-value of Student's t with df degrees of freedom.
CREATE MACRO student_p(t, df) AS
-- 2/pi times the integral over s > 0 of (1 + (t cosh s)^2 / df)^(-df/2) / cosh s. The integrand is smooth and
-- dies away, so the midpoint rule is exact to about ten digits, far into the tail.
CASE WHEN t = 0 AND df > 0 THEN 1 ELSE
    list_sum(list_transform(
        range(800),
        lambda step: pow(1 + (t * cosh((step + 0.5) / 32)) ^ 2 / df, -df / 2) / cosh((step + 0.5) / 32)
    )) / (16 * pi())
END
