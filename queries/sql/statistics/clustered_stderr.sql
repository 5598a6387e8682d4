-- An aggregate: the standard error of sum(x) / sum(m), given one row per document.
-- For a mean, x is the document's total and m its number of sequences. NULL with fewer than two documents.
CREATE MACRO clustered_stderr(x, m) AS
stderr_from_sums(
    count(x), sum(x::DOUBLE), sum(m::DOUBLE), sum(x::DOUBLE * x), sum(x::DOUBLE * m), sum(m::DOUBLE * m)
)
