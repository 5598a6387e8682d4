-- How far and how broadly a head attends (thesis 3.3, 3.4). One row per run and head.
WITH by_document AS (
    SELECT
        run, layer, head,
        count(*) AS sequences,
        sum(distance) AS distance, count(distance) AS distance_n,
        sum(abs_distance) AS abs_distance, count(abs_distance) AS abs_distance_n,
        sum(entropy) AS entropy, count(entropy) AS entropy_n,
        sum(entropy_norm) AS entropy_norm, count(entropy_norm) AS entropy_norm_n,
        sum(cls_entropy) AS cls_entropy, count(cls_entropy) AS cls_entropy_n
    FROM head_sequences
    GROUP BY run, layer, head, doc
),

by_head AS (
    SELECT
        run, layer, head,
        sum(sequences)::BIGINT AS sequences,
        sum(distance) / sum(distance_n) AS distance,
        clustered_stderr(distance, distance_n) AS distance_stderr,
        sum(abs_distance) / sum(abs_distance_n) AS abs_distance,
        clustered_stderr(abs_distance, abs_distance_n) AS abs_distance_stderr,
        sum(entropy) / sum(entropy_n) AS entropy,
        clustered_stderr(entropy, entropy_n) AS entropy_stderr,
        sum(entropy_norm) / sum(entropy_norm_n) AS entropy_norm,
        clustered_stderr(entropy_norm, entropy_norm_n) AS entropy_norm_stderr,
        sum(entropy_norm_n)::BIGINT AS entropy_norm_sequences,
        sum(cls_entropy) / sum(cls_entropy_n) AS cls_entropy,
        clustered_stderr(cls_entropy, cls_entropy_n) AS cls_entropy_stderr,
        sum(cls_entropy_n)::BIGINT AS cls_entropy_sequences
    FROM by_document
    GROUP BY run, layer, head
),

even AS (
    SELECT
        run,
        avg(distance) AS distance_uniform,
        avg(abs_distance) AS abs_distance_uniform,
        avg(entropy) AS entropy_uniform,
        avg(entropy_norm) AS entropy_norm_uniform,
        avg(cls_entropy) AS cls_entropy_uniform
    FROM uniform_measures
    GROUP BY run
)

SELECT
    run, layer, head, sequences,
    distance, distance_stderr, distance_uniform,
    abs_distance, abs_distance_stderr, abs_distance_uniform,
    entropy, entropy_stderr, entropy_uniform,
    entropy_norm, entropy_norm_stderr, entropy_norm_uniform, entropy_norm_sequences,
    cls_entropy, cls_entropy_stderr, cls_entropy_uniform, cls_entropy_sequences
FROM by_head
JOIN even USING (run)
