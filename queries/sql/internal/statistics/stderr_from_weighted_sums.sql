-- The standard error of x / m from sums over documents, for views in which a document with x = 0 has no rows. x and m
-- are plain sums. xx, xm and mm are sums of products, each multiplied by its `document_weight`.
CREATE MACRO internal.stderr_from_weighted_sums(x, m, xx, xm, mm) AS
-- Under the root is the weighted sum of (x - ratio * m)^2, multiplied out so that one pass is enough.
CASE WHEN mm IS NOT NULL THEN sqrt(greatest(0, xx - 2 * (x / m) * xm + (x / m) ^ 2 * mm)) / abs(m) END
