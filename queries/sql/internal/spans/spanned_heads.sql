-- A run's heads on each sequence that has both spans: FROM internal.spanned_heads('bert', 'middle', 'opening', true).
-- It is an error if no sequence has both. With `weighs`, it is also an error if a pair has neither its totals nor all
-- its weights. A macro starts from this and LEFT JOINs the rest, so that DuckDB cannot optimise the error away. One row
-- per head and sequence.
--
-- @needs all_weights
-- reach: The layer's window in tokens, or 0 for none.
-- src_words: How many of the attending span's words have their rows kept.
-- dst_words: How many words the attended span has.
CREATE MACRO internal.spanned_heads(run_name, source, target, weighs) AS TABLE
WITH facts AS (
    SELECT
        -- With the parameter used here, DuckDB puts off binding the rest, which fails in a caller with a parameter `run`.
        if(count(*) = 0, internal.no_such_run(run_name), any_value($unmet_reason)) AS problem,
        any_value(sources) AS kept,
        any_value(stack) = 'cross' AS crosses,
        list_distinct(list(name)) AS names
    FROM main.runs
    LEFT JOIN (SELECT DISTINCT name FROM main.spans WHERE spans.run = run_name) ON true
    WHERE runs.run = run_name
)

SELECT heads.run, layer, head, coalesce(window_tokens, 0) AS reach, seq, doc, label, src_words, dst_words, totalled
FROM facts
LEFT JOIN (FROM main.heads WHERE heads.run = run_name) AS heads ON true
LEFT JOIN (
    FROM internal.span_pairs AS pairs WHERE pairs.run = run_name AND pairs.src_span = source AND pairs.dst_span = target
) ON true
LEFT JOIN (SELECT seq, doc, label FROM main.sequences WHERE sequences.run = run_name) USING (seq)
WHERE CASE
    WHEN seq IS NOT NULL AND (totalled OR problem IS NULL OR NOT weighs) THEN true
    ELSE error(CASE
        WHEN kept IS NULL THEN problem
        WHEN seq IS NOT NULL THEN 'These spans were not totalled at ingest. ' || problem
        WHEN NOT list_has_all(names, [source, target]) THEN
            'Run ' || run_name || ' has no span named ' || if(source IN names, target, source) || '. Its spans are '
            || list_sort(names)[:20]::VARCHAR || '.'
        WHEN crosses AND kept = 'all' THEN
            'No sequence of run ' || run_name || ' has ' || source || ' in its target, which attends, and ' || target
            || ' in its source.'
        ELSE
            'No sequence of run ' || run_name || ' has both ' || source || ' and ' || target
            || if(kept = 'all', '.', ' with the rows of ' || source || ' kept. Ingest it with --from-span ' || source || '.')
    END)
END
-- This keeps a caller's filter from turning the join into an inner one, which would lose the error.
OFFSET 0
