-- `clustered_stderr` from its sums over documents, for when the documents with x = 0 have no rows.
CREATE MACRO stderr_from_sums(documents, x, m, xx, xm, mm) AS
-- Under the root is the sum of (x - ratio * m)^2, multiplied out so that one pass is enough.
CASE WHEN documents > 1 THEN
    sqrt(documents / (documents - 1) * greatest(0, xx - 2 * (x / m) * xm + (x / m) ^ 2 * mm)) / m
END
