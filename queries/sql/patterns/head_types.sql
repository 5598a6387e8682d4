-- How much a head acts as each well-known type of head. One row per run and head.
WITH by_document AS (
    SELECT
        run, layer, head,
        count(*) AS sequences,
        sum(previous) AS previous, count(previous) AS previous_n,
        sum(self) AS self, count(self) AS self_n,
        sum(next) AS next, count(next) AS next_n,
        sum(sink) AS sink, count(sink) AS sink_n,
        sum(duplicate) AS duplicate, count(duplicate) AS duplicate_n,
        sum(induction) AS induction, count(induction) AS induction_n
    FROM head_sequences
    GROUP BY run, layer, head, doc
),

by_head AS (
    SELECT
        run, layer, head,
        sum(sequences)::BIGINT AS sequences,
        sum(previous) / sum(previous_n) AS previous,
        clustered_stderr(previous, previous_n) AS previous_stderr,
        sum(previous_n)::BIGINT AS previous_sequences,
        sum(self) / sum(self_n) AS self,
        clustered_stderr(self, self_n) AS self_stderr,
        sum(next) / sum(next_n) AS next,
        clustered_stderr(next, next_n) AS next_stderr,
        sum(next_n)::BIGINT AS next_sequences,
        sum(sink) / sum(sink_n) AS sink,
        clustered_stderr(sink, sink_n) AS sink_stderr,
        sum(duplicate) / sum(duplicate_n) AS duplicate,
        clustered_stderr(duplicate, duplicate_n) AS duplicate_stderr,
        sum(duplicate_n)::BIGINT AS duplicate_sequences,
        sum(induction) / sum(induction_n) AS induction,
        clustered_stderr(induction, induction_n) AS induction_stderr,
        sum(induction_n)::BIGINT AS induction_sequences
    FROM by_document
    GROUP BY run, layer, head
),

even AS (
    SELECT
        run,
        avg(previous) AS previous_uniform,
        avg(self) AS self_uniform,
        avg(next) AS next_uniform,
        avg(sink) AS sink_uniform,
        avg(duplicate) AS duplicate_uniform,
        avg(induction) AS induction_uniform
    FROM uniform_measures
    GROUP BY run
)

SELECT
    run, layer, head, sequences,
    previous, previous_stderr, previous_uniform, previous_sequences,
    self, self_stderr, self_uniform,
    next, next_stderr, next_uniform, next_sequences,
    sink, sink_stderr, sink_uniform,
    duplicate, duplicate_stderr, duplicate_uniform, duplicate_sequences,
    induction, induction_stderr, induction_uniform, induction_sequences
FROM by_head
JOIN even USING (run)
