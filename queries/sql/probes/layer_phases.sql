-- The phases of answering a question as figures (Zhang 2019, 2.1, 2.3), after `analyze layers`.
-- One row per run, layer and kind of answer.
--
-- layer: The layer; 0 is the embeddings.
-- answers: all; or, with a question-answering model, right or wrong by exact match.
-- fact_advantage: How much closer the question is to its supporting facts than to other sentences, in cosine.
-- answer_separation: How far the answer's words are from the other words' centre, over how far those are.
WITH judged AS (
    SELECT
        run, layer, doc, to_facts - to_others AS fact_advantage, answer_separation,
        unnest(['all', CASE WHEN correct THEN 'right' WHEN NOT correct THEN 'wrong' END]) AS answers
    FROM layer_sequences
    JOIN sequences USING (run, seq)
    LEFT JOIN predictions USING (run, seq)
)

SELECT
    run, layer, answers, n AS sequences,
    fact_advantage, fact_advantage_stderr, answer_separation, answer_separation_stderr,
    fact_advantage_ci_low, fact_advantage_ci_high, answer_separation_ci_low, answer_separation_ci_high
FROM clustered_means('judged', ['run', 'layer', 'answers'], ['fact_advantage', 'answer_separation'], shares := [])
WHERE answers IS NOT NULL
