-- An aggregate for the standard error of sum(x) / sum(m), given one row per document. For a mean, x is the document's
-- total and m its number of sequences. NULL with fewer than two documents.
CREATE MACRO clustered_stderr(x, m) AS
internal.stderr_from_sizes(
    list({'m': m::DOUBLE, 'documents': 1, 'x': x::DOUBLE, 'variance': 0}) FILTER (x IS NOT NULL),
    sum(x::DOUBLE) / sum(m::DOUBLE) FILTER (x IS NOT NULL),
    sum(m::DOUBLE) FILTER (x IS NOT NULL)
)
