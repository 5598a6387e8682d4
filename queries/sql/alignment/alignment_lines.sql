-- One head's `word_alignment` as `annotate --links` reads it, to be written with `attnwh sql --format lines`:
-- FROM alignment_lines('pairs', 1, 2, links_from := 0). One row per input, in order; that of a skipped one is empty.
--
-- line: The links, each as i-j.
CREATE MACRO alignment_lines(run, layer, head, links_from := 0) AS TABLE
WITH verdict AS (
    SELECT CASE
        WHEN NOT EXISTS (FROM runs WHERE runs.run = run) THEN weights_problem(run, NULL)
        WHEN NOT EXISTS (FROM heads WHERE heads.run = run AND heads.layer = layer AND heads.head = head)
            THEN concat('Run ', run, ' has no head ', layer, '-', head, '. The relation `heads` lists them.')
        WHEN links_from IS NULL OR links_from NOT IN (0, 1) THEN 'links_from is 0 or 1.'
        WHEN count(*) = 0 THEN 'Run ' || run || ' has no pairs of texts. Ingest some, with --stack cross or --pair-column.'
        ELSE any_value(problem)
    END AS problem
    FROM aligned_runs
    WHERE aligned_runs.run = run
),

written AS (
    SELECT seq, string_agg((i + links_from) || '-' || (j + links_from), ' ' ORDER BY i, j) AS line
    FROM word_alignment AS own
    WHERE own.run = run AND own.layer = layer AND own.head = head
    GROUP BY seq
)

SELECT coalesce(line, '') AS line
FROM verdict
LEFT JOIN (SELECT unnest(range(sequences + skipped)) AS seq FROM runs WHERE runs.run = run) ON true
LEFT JOIN written USING (seq)
WHERE CASE WHEN problem IS NULL THEN seq IS NOT NULL ELSE error(problem) END
ORDER BY seq
