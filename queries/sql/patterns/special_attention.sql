-- Attention to each kind of special token, so that models compare (Zhang 2019, 3.1.2).
-- One row per run, head and special.
SELECT run, layer, head, special, attention, sequences, stderr, uniform, df, ci_low, ci_high
FROM internal.target_attention(false)
WHERE special IS NOT NULL
