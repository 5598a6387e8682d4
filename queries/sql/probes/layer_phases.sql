-- The phases of answering a question as figures (Zhang 2019, 2.1, 2.3), after `analyze layers`.
-- One row per run, layer and kind of answer.
--
-- layer: The layer; 0 is the embeddings.
-- answers: all; or, with a question-answering model, right or wrong by exact match.
-- fact_advantage: How much closer the question is to its supporting facts than to other sentences, in cosine.
-- answer_separation: How far the answer's words are from the other words' centre, over how far those are.
WITH judged AS (
    SELECT
        run, layer, doc, to_facts - to_others AS advantage, answer_separation,
        unnest(['all', CASE WHEN correct THEN 'right' WHEN NOT correct THEN 'wrong' END]) AS answers
    FROM layer_sequences
    JOIN sequences USING (run, seq)
    LEFT JOIN predictions USING (run, seq)
),

by_document AS (
    SELECT
        run, layer, answers,
        count(*) AS m,
        sum(advantage) AS advantages, count(advantage) AS advantage_n,
        sum(answer_separation) AS separations, count(answer_separation) AS separation_n
    FROM judged
    WHERE answers IS NOT NULL
    GROUP BY run, layer, answers, doc
)

SELECT
    run, layer, answers,
    sum(m)::BIGINT AS sequences,
    sum(advantages) / sum(advantage_n) AS fact_advantage,
    clustered_stderr(advantages, advantage_n) AS fact_advantage_stderr,
    sum(separations) / sum(separation_n) AS answer_separation,
    clustered_stderr(separations, separation_n) AS answer_separation_stderr
FROM by_document
GROUP BY run, layer, answers
