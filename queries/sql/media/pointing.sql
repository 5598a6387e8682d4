-- How often each head points from a span at a region of a picture or a sound: FROM pointing('vit', 'cls', 'object').
-- This is the pointing game of Zhang et al. (2016). One row per head that may see the region from the span.
-- In a causal model, the picture must therefore come before the span.
--
-- @needs precise_span_weights
-- accuracy: The share of sequences in which the patch or frame that `src_span` attends to most lies in `dst_span`.
-- hits: In how many sequences it does.
-- baseline: Of the patches or frames that `src_span` may see, the mean share in `dst_span`. A guess would hit that often.
CREATE MACRO pointing(run, src_span, dst_span) AS TABLE
WITH scored AS (
    SELECT *, hit::INTEGER AS accuracy, if(hit IS NULL, NULL, baseline) AS chance
    FROM pointing_sequences(run, src_span, dst_span)
)
SELECT
    means.run, layer, head, accuracy, round(accuracy * accuracy_sequences)::BIGINT AS hits,
    accuracy_sequences AS sequences, accuracy_stderr AS stderr, chance AS baseline,
    accuracy_df AS df, accuracy_ci_low AS ci_low, accuracy_ci_high AS ci_high
FROM clustered_means('scored', ['run', 'layer', 'head'], ['accuracy', 'chance']) AS means
