-- The words that a dependency probe scores: not roots, and with both ends in the matrix.
-- One row per run, word, and relation that it counts towards: `all`, its universal relation, and its subtype.
WITH relations AS (
    SELECT
        run, seq, idx, parent,
        unnest(['all', split_part(deprel, ':', 1), CASE WHEN contains(deprel, ':') THEN deprel END]) AS relation,
        unnest(['all', 'universal', 'subtype']) AS relation_level
    FROM words
    WHERE idx IS NOT NULL AND parent IS NOT NULL
)

SELECT run, seq, idx, parent, sequences.doc, relation, relation_level
FROM relations
JOIN sequences USING (run, seq)
-- Given an inner join on `run` alone, DuckDB expects too many rows, and would hold all of `focus` instead.
-- The coalesce keeps this one outer.
LEFT JOIN runs USING (run)
WHERE relation IS NOT NULL AND coalesce(runs.sources, 'all') = 'all'
