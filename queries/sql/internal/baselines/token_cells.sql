-- `alignments` cell by cell. One row per run, sequence, token, and position that the token belongs to.
--
-- token: The token's place in `sequences.token_ids`, from 0.
-- share: How much of the token belongs to the position.
-- place: A number that orders a sequence's cells by token, and then by idx.
SELECT
    run, seq, token, idx,
    overlap / sum(overlap) OVER (PARTITION BY run, seq, token) AS share,
    (token::BIGINT << 32) + idx AS place,
    source_tokens
FROM (
    SELECT run, seq, source_tokens, unnest(token) AS token, unnest(position) AS idx, unnest(overlap) AS overlap
    FROM main.alignments
)
