-- Each head's predicted parent for single words, which `dependency_probe` pools. One row per run, head, rule and word
-- that has a parent.
--
-- @needs text_alone, all_rows, one_text, focus_rows
-- parent_form: The parent word.
-- predicted: The idx that the head predicts as the parent. NULL if there is no candidate.
-- predicted_form: The word or special token at `predicted`.
-- correct: Whether the prediction is the word's parent.
-- arc_length: The distance to the parent, in words.
-- parent_weight: The head's weight from the word to its parent.
WITH scored AS (
    SELECT
        -- NULL joins nothing. A filter would make DuckDB expect a small result, and hold it in memory.
        if($meets_needs, child.idx, NULL) AS idx,
        child.run, child.seq, child.form, child.upos, child.deprel, child.parent,
        target.form AS parent_form,
        abs(child.parent_word - child.word) AS arc_length
    FROM words AS child
    JOIN words AS target ON target.run = child.run AND target.seq = child.seq AND target.idx = child.parent
    LEFT JOIN runs ON runs.run = child.run  -- as in `dependents`
    WHERE child.idx IS NOT NULL
),

guesses AS (
    SELECT
        run, layer, head, seq, idx, form, upos, deprel, parent, parent_form, arc_length, parent_weight,
        unnest(['any', 'word', 'reverse']) AS rule,
        unnest([top_any, top_word, top_giver]) AS predicted
    FROM focus
    JOIN scored USING (run, seq, idx)
)

SELECT
    guesses.run, layer, head, rule, guesses.seq, guesses.idx, guesses.form, guesses.upos, guesses.deprel,
    guesses.parent, parent_form, predicted,
    words.form AS predicted_form,
    predicted IS NOT DISTINCT FROM guesses.parent AS correct,
    arc_length, parent_weight
FROM guesses
LEFT JOIN words ON words.run = guesses.run AND words.seq = guesses.seq AND words.idx = guesses.predicted
