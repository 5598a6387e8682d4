-- An aggregate: the standard error of sum(x) / sum(m), given one row per document.
-- For a mean, x is the document's total and m its number of sequences. NULL with fewer than two documents.
CREATE MACRO clustered_stderr(x, m) AS
CASE WHEN count(x) > 1 THEN
    sqrt(
        count(x) / (count(x) - 1) * greatest(
            0,
            -- The sum of (x - ratio * m)^2, multiplied out so that one pass is enough.
            sum(x::DOUBLE * x)
            - 2 * (sum(x::DOUBLE) / sum(m::DOUBLE)) * sum(x::DOUBLE * m)
            + (sum(x::DOUBLE) / sum(m::DOUBLE)) ^ 2 * sum(m::DOUBLE * m)
        )
    ) / sum(m::DOUBLE)
END
