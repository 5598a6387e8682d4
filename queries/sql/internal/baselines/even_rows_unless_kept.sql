-- `even_rows` without the runs whose rows of a view are kept: FROM internal.even_rows_unless_kept('even_columns'). One
-- row per row of `even_rows`.
--
-- start: The `place` in `token_cells` at which the range starts.
-- stop: The `place` at which the range ends, exclusive.
-- weight: The weight from src to each cell in the range, before it is multiplied by the cell's `share`.
CREATE MACRO internal.even_rows_unless_kept(view_name) AS TABLE
WITH parts AS (
    SELECT
        run, seq, token, idx, share, place, source_tokens, last_token,
        share / sum(share) OVER (PARTITION BY run, seq, idx) AS part,
        token = min(token) OVER (PARTITION BY run, seq, idx) AS leads,
        max(token) OVER (PARTITION BY run, seq) AS final
    FROM internal.token_cells_unless_kept(view_name)
),

sights AS (
    SELECT
        run, reach, seq, idx, share, place, causal,
        if((settings->>'pool') = 'first', leads::DOUBLE, part) AS part,
        CASE
            WHEN stack = 'cross' THEN 0
            WHEN reach = 0 THEN source_tokens
            WHEN chunked THEN token - (token - source_tokens) % reach
            ELSE greatest(token - reach + 1, source_tokens)
        END AS low,
        CASE
            WHEN stack = 'cross' THEN source_tokens - 1
            WHEN causal THEN token
            WHEN last_token IS NOT NULL AND kind != 'effective' THEN last_token
            WHEN reach = 0 THEN final
            ELSE least(if(chunked, low, token) + reach - 1, final)
        END AS high
    FROM parts
    JOIN internal.reaches USING (run)
    JOIN main.runs USING (run)
    LEFT JOIN (SELECT * FROM main.stored_sights WHERE window_tokens IS NULL) AS kept USING (run, seq, idx)
    WHERE kept.idx IS NULL OR first_seen IS NOT NULL
),

-- Through a token that two words share, a causal row sees a later position. That weight goes to the row's own.
ahead AS (
    SELECT run, seq, earlier::INTEGER AS idx, list({place: place, share: share}) AS cells
    FROM (
        SELECT run, seq, place, share, unnest(range(lowest, idx)) AS earlier
        FROM (
            SELECT *, min(idx) OVER (PARTITION BY run, seq ORDER BY token DESC) AS lowest
            FROM internal.token_cells_unless_kept(view_name)
        )
    )
    GROUP BY run, seq, earlier
),

stretches AS (
    SELECT
        run, reach, seq, idx AS src,
        part / (high - low + 1) AS each,
        unnest(list_prepend(
            {start: low::BIGINT << 32, stop: (high + 1)::BIGINT << 32, times: 1::DOUBLE},
            flatten([
                [
                    {start: cell.place, stop: cell.place + 1, times: -1::DOUBLE},
                    {start: place, stop: place + 1, times: cell.share / share}
                ]
                FOR cell IN coalesce(cells, []) IF causal AND cell.place >> 32 BETWEEN low AND high
            ])
        )) AS stretch
    FROM sights
    LEFT JOIN ahead USING (run, seq, idx)
)

SELECT run, reach, seq, src, stretch.start AS start, stretch.stop AS stop, each * stretch.times AS weight
FROM stretches
