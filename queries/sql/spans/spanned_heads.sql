-- A run's heads on each sequence that has two spans, or an error if there is none. If the caller `weighs` them, it is
-- also an error that a pair has neither its totals nor all its weights. Start from it and LEFT JOIN the rest, so that
-- the check cannot be optimised away: FROM spanned_heads('bert', 'middle', 'opening', true).
-- One row per head and sequence.
--
-- reach: The layer's window, as in `layer_windows`.
-- src_words: How many of the source's words have their rows kept.
-- dst_words: How many words the target has.
CREATE MACRO spanned_heads(run_name, source, target, weighs) AS TABLE
WITH facts AS (
    SELECT
        any_value(stored) AS stored,
        any_value(sources) AS kept,
        (SELECT coalesce(list(DISTINCT spans.name), []) FROM spans WHERE spans.run = run_name) AS names
    FROM runs
    WHERE runs.run = run_name
)

SELECT heads.run, layer, head, coalesce(window_tokens, 0) AS reach, seq, doc, label, src_words, dst_words, totalled
FROM facts
LEFT JOIN (FROM heads WHERE run = run_name) AS heads ON true
LEFT JOIN (FROM span_pairs WHERE run = run_name AND src_span = source AND dst_span = target) AS pairs ON true
LEFT JOIN (SELECT seq, doc, label FROM sequences WHERE run = run_name) USING (seq)
WHERE CASE
    WHEN seq IS NOT NULL AND (totalled OR stored = 'all' OR NOT weighs) THEN true
    ELSE error(CASE
        WHEN stored IS NULL THEN weights_problem(run_name, NULL)
        WHEN seq IS NOT NULL THEN 'These spans were not totalled at ingest. ' || weights_problem(run_name, stored)
        WHEN NOT list_has_all(names, [source, target]) THEN
            'Run ' || run_name || ' has no span named ' || if(source IN names, target, source) || '. Its spans are '
            || list_sort(names)[:20]::VARCHAR || '.'
        ELSE
            'No sequence of run ' || run_name || ' has both ' || source || ' and ' || target
            || if(kept = 'all', '.', ', with the rows of the first (it keeps ' || kept || '). Ingest it with --from-span ' || source || '.')
    END)
END
