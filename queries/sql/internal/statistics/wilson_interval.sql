-- Wilson's interval for a share, as a struct of `ci_low` and `ci_high`. `t` is the critical value. The number of trials
-- is taken to be the one that would give this standard error or, if the error is 0, the `effective_documents`.
CREATE MACRO internal.wilson_interval(share, stderr, documents, t) AS
[
    -- The usual formula, rearranged so that a tiny share keeps its digits. A share can pass 1 by a rounding error.
    {
        'ci_low': least(share, w.p ^ 2 / (w.p + w.k / 2 + sqrt(w.k * w.p * (1 - w.p) + w.k ^ 2 / 4))),
        'ci_high': greatest(share, 1 - (1 - w.p) ^ 2 / (1 - w.p + w.k / 2 + sqrt(w.k * w.p * (1 - w.p) + w.k ^ 2 / 4)))
    }
    FOR w IN [{
        'p': least(greatest(share, 0), 1),
        -- An error that is only the noise of floating point counts as 0.
        'k': t ^ 2 / if(share > 0 AND share < 1 AND stderr > 1e-7 * share, share * (1 - share) / stderr ^ 2, documents)
    }]
][1]
