-- The standard error of x / m from sums over documents, for views in which those with x = 0 have no rows. x and m are
-- plain sums. In xx, xm and mm, each document's product is multiplied by its `document_weight`.
CREATE MACRO internal.stderr_from_weighted_sums(x, m, xx, xm, mm) AS
-- Under the root is the weighted sum of (x - ratio * m)^2, multiplied out so that one pass is enough.
CASE WHEN mm IS NOT NULL THEN sqrt(greatest(0, xx - 2 * (x / m) * xm + (x / m) ^ 2 * mm)) / abs(m) END
