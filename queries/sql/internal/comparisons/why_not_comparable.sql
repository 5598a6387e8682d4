-- Why the sequences of two runs cannot be compared: FROM internal.why_not_comparable('bert', 'tuned'). One row.
--
-- problem: The cause and the remedy, or NULL if the runs can be compared.
CREATE MACRO internal.why_not_comparable(a, b) AS TABLE
WITH common AS (
    SELECT
        seq, x.text = y.text AS same, x.truncated OR y.truncated AS truncated,
        x_files IS NOT DISTINCT FROM y_files AS same_files
    FROM (SELECT seq, text, truncated FROM main.sequences WHERE run = a) AS x
    JOIN (SELECT seq, text, truncated FROM main.sequences WHERE run = b) AS y USING (seq)
    LEFT JOIN (SELECT seq, list(hash ORDER BY file) AS x_files FROM main.media WHERE run = a GROUP BY seq) USING (seq)
    LEFT JOIN (SELECT seq, list(hash ORDER BY file) AS y_files FROM main.media WHERE run = b GROUP BY seq) USING (seq)
)

SELECT CASE
    WHEN any_value(unpaired) IS NOT NULL THEN any_value(unpaired)
    WHEN (SELECT level FROM main.runs WHERE run = a) != (SELECT level FROM main.runs WHERE run = b)
        THEN 'Runs ' || a || ' and ' || b || ' differ in level. Ingest both with the same --level.'
    WHEN (SELECT sources FROM main.runs WHERE run = a) != (SELECT sources FROM main.runs WHERE run = b)
        THEN 'Runs ' || a || ' and ' || b || ' keep different rows. Ingest both with the same --from-span and --from-last.'
    WHEN NOT bool_and(same)
        THEN 'Runs ' || a || ' and ' || b || ' have different text at seq ' || min(seq) FILTER (NOT same)
            || '. Ingest both from one corpus.'
    WHEN NOT bool_and(same_files)
        THEN 'Runs ' || a || ' and ' || b || ' have different pictures or sounds at seq ' || min(seq) FILTER (NOT same_files)
            || '. Ingest both from one corpus.'
    WHEN count(*) FILTER (NOT truncated) = 0
        THEN 'Runs ' || a || ' and ' || b || ' have no untruncated sequence in common. Ingest both from one corpus.'
    WHEN NOT EXISTS (SELECT name FROM main.heads WHERE run = a INTERSECT SELECT name FROM main.heads WHERE run = b)
        THEN 'Runs ' || a || ' and ' || b || ' have no head in common. Ingest both with the same --heads and --kind.'
END AS problem
FROM (SELECT problem AS unpaired FROM internal.why_heads_unpaired(a, b))
LEFT JOIN common ON true
