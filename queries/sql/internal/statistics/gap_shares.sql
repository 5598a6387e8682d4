-- The change in a metric as a share of the gap between its clean and its corrupt value, with errors clustered by
-- document. The relation has a row for each pair, with `doc`, `clean_metric`, `corrupt_metric` and `metric_change`:
-- FROM internal.gap_shares('patching_sequences', ['run', 'patched']). One row per value of the keys.
--
-- share: The sum of the changes, divided by the sum of the gaps.
-- gap_stderr: The standard error of the mean gap.
-- documents: The effective number of documents.
CREATE MACRO internal.gap_shares(relation, keys) AS TABLE
WITH by_document AS (
    SELECT
        COLUMNS(keys), doc, count(*) AS n,
        sum(clean_metric) AS clean, sum(corrupt_metric) AS corrupt, sum(metric_change) AS change
    FROM query_table(relation)
    JOIN main.sequences USING (run, seq)
    GROUP BY ALL
),

means AS (
    SELECT
        COLUMNS(keys), sum(n)::BIGINT AS sequences, effective_documents(n) AS documents,
        sum(clean) / sum(n) AS clean_metric, sum(corrupt) / sum(n) AS corrupt_metric,
        sum(change) / sum(n) AS metric_change,
        sum(clean - corrupt) / sum(n) AS gap, sum(change) / nullif(sum(clean - corrupt), 0) AS share,
        list({'n': n, 'change': change, 'gap': clean - corrupt}) AS items
    FROM by_document
    GROUP BY ALL
)

-- A document's gap can be negative, so its weight comes from its number of pairs.
SELECT
    COLUMNS(keys), sequences, documents, clean_metric, corrupt_metric, metric_change, share,
    sqrt(list_sum([(doc.change - share * doc.gap) ^ 2 * internal.document_weight(doc.n, sequences) FOR doc IN items]))
        / abs(gap * sequences) AS stderr,
    sqrt(list_sum([(doc.gap - gap * doc.n) ^ 2 * internal.document_weight(doc.n, sequences) FOR doc IN items]))
        / sequences AS gap_stderr
FROM means
