-- The head that follows the words best in time, beside a guess as the baseline. Ties go to the lowest layer, then head.
-- One row per run.
--
-- @needs timed_words, all_words_timed, all_timed_rows
-- accuracy: The head's `timing_probe.accuracy`, on all documents. Choosing the best of many heads flatters it.
-- heldout_accuracy: The accuracy on documents that did not choose the head: the best head of the odd documents is
--     scored on the even ones, and the reverse. NULL with one document.
-- baseline: The share of frames that lie within 0.1 s of a word.
WITH winners AS (
    SELECT
        run, n, sequences,
        arg_min(struct_pack(layer, head, accuracy, stderr, baseline, df, ci_low, ci_high), (-hits, layer, head)) AS best,
        CASE WHEN 0 < odd_n AND odd_n < n THEN
            (arg_min(hits - odd_hits, (-odd_hits, layer, head)) + arg_min(odd_hits, (odd_hits - hits, layer, head))) / n
        END AS heldout_accuracy
    FROM timing_probe
    GROUP BY run, n, sequences, odd_n
)
SELECT
    run,
    best.layer AS layer,
    best.head AS head,
    n,
    best.accuracy AS accuracy,
    sequences,
    best.stderr AS stderr,
    heldout_accuracy,
    best.baseline AS baseline,
    best.df AS df,
    best.ci_low AS ci_low,
    best.ci_high AS ci_high
FROM winners
