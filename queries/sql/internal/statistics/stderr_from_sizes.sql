-- The standard error of sum(x) / sum(m) over documents. `sizes` is a list with an item for each size of document: the
-- size `m`, how many `documents` have it, and the sum `x` and the `variance` of their values. `ratio` is the estimate,
-- and `total` is sum(m).
CREATE MACRO internal.stderr_from_sizes(sizes, ratio, total) AS
-- The sums go into the lambda as a one-item list, since a lambda cannot hold an aggregate.
[
    sqrt(list_sum([
        size.documents * (size.variance + (size.x / size.documents - whole.estimate * size.m) ^ 2)
            * internal.document_weight(size.m, whole.m)
        FOR size IN whole.items IF size.m != 0 OR size.x != 0
    ])) / abs(whole.m)
    FOR whole IN [{'items': sizes, 'estimate': ratio, 'm': total}]
][1]
