-- How well each head of a speech model follows the words in time, which makes it an alignment head. The words' times
-- come from the TextGrids. One row per run and head.
--
-- @needs timed_words, all_words_timed, all_timed_rows
-- n: How many timed words there are.
-- hits: How many of them attend most to a frame that lies within 0.1 s of the word, padding aside.
-- accuracy: `hits` divided by `n`.
-- baseline: The share of frames that lie so near to a word, which is how often a guess would hit.
-- odd_n: The same as `n`, in the odd-numbered documents only.
-- odd_hits: The same as `hits`, in the odd-numbered documents only.
WITH by_sequence AS (
    SELECT run, layer, head, seq, count(*) AS timed, sum(hit::INTEGER) AS found, sum(baseline) AS guessed
    FROM timing_predictions
    GROUP BY run, layer, head, seq
),
by_document AS (
    SELECT run, layer, head, doc, sum(timed) AS m, sum(found) AS x, sum(guessed) AS guesses, count(*) AS sequences
    FROM by_sequence
    LEFT JOIN sequences USING (run, seq)
    GROUP BY run, layer, head, doc
)
SELECT
    run, layer, head,
    sum(m)::BIGINT AS n,
    sum(x)::BIGINT AS hits,
    sum(x) / sum(m) AS accuracy,
    sum(by_document.sequences)::BIGINT AS sequences,
    clustered_stderr(x, m) AS stderr,
    sum(guesses) / sum(m) AS baseline,
    sum(m * (number % 2))::BIGINT AS odd_n,
    sum(x * (number % 2))::BIGINT AS odd_hits,
    degrees_of_freedom(effective_documents(m)) AS df,
    unnest(confidence_interval(accuracy, stderr, effective_documents(m), true))
FROM by_document
LEFT JOIN documents USING (run, doc)
GROUP BY run, layer, head
