-- `token_cells` without the runs whose rows of a view are kept:
-- FROM internal.token_cells_unless_kept('even_columns'). One row per row of `token_cells`.
--
-- token: The token's place in `sequences.token_ids`, from 0.
-- share: How much of the token belongs to the position.
-- place: A number that orders a sequence's cells by token, and then by idx.
-- last_token: The last token that it sees, in a language model whose patches see ahead. Otherwise NULL.
CREATE MACRO internal.token_cells_unless_kept(view_name) AS TABLE
SELECT
    run, seq, token, idx,
    overlap / sum(overlap) OVER (PARTITION BY run, seq, token) AS share,
    (token::BIGINT << 32) + idx AS place,
    source_tokens,
    last_token
FROM (
    SELECT
        run, seq, source_tokens, unnest(token) AS token, unnest(position) AS idx, unnest(overlap) AS overlap,
        unnest(list_select(last_seen_tokens, [each + 1 FOR each IN if(last_seen_tokens IS NULL, NULL, token)])) AS last_token
    FROM main.alignments
    LEFT JOIN internal.kept_runs(view_name) USING (run)
    WHERE is_kept IS NULL
)
