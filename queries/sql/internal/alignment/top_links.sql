-- The rows of `word_alignment`: FROM internal.top_links(false). With `linked_only`, it covers only the runs that have
-- `links` to be scored against. One row per run, head, sequence and word of the second segment.
--
-- i: The place of the attended word in the first segment, from 0.
-- j: The place of the attending word in the second segment, from 0.
-- src_form: The attending word.
-- dst_form: The attended word.
CREATE MACRO internal.top_links(linked_only) AS TABLE
WITH wanted AS (
    SELECT run, stack
    FROM internal.aligned_runs
    LEFT JOIN (SELECT DISTINCT run, true AS linked FROM main.links) USING (run)
    WHERE problem IS NULL
    -- A WHERE would make this an inner join. DuckDB then expects more rows than `attention` has, and holds that in memory.
    GROUP BY run, stack
    HAVING bool_or(linked OR NOT linked_only)
),

-- LEFT keeps `attention` and `focus` on the streaming side of the joins with words.
weighed AS (
    SELECT run, layer, head, seq, src, arg_min(dst, (-weight, dst)) AS heaviest
    FROM main.attention
    JOIN (SELECT run FROM wanted WHERE stack != 'cross') USING (run)
    LEFT JOIN (SELECT run, seq, idx AS src, segment AS own FROM internal.paired_words) USING (run, seq, src)
    LEFT JOIN (SELECT run, seq, idx AS dst, segment AS other FROM internal.paired_words) USING (run, seq, dst)
    WHERE coalesce(own = 1 AND other = 0, false)
    GROUP BY run, layer, head, seq, src
),

-- In a pair that is one input, `top_word` may lie in the word's own segment. Only then do the stored weights decide.
tops AS (
    SELECT run, layer, head, seq, src, j, src_form, if(top_word < second_start, top_word, heaviest) AS dst
    FROM (SELECT run, layer, head, seq, idx AS src, top_word FROM main.focus)
    JOIN wanted USING (run)
    LEFT JOIN (
        SELECT run, seq, idx AS src, place AS j, form AS src_form, min(idx) OVER (PARTITION BY run, seq) AS second_start
        FROM internal.paired_words
        WHERE segment = 1
    ) USING (run, seq, src)
    LEFT JOIN weighed USING (run, layer, head, seq, src)
)

SELECT run, layer, head, seq, i, j, src, dst, src_form, dst_form
FROM tops
LEFT JOIN (SELECT run, seq, idx AS dst, place AS i, form AS dst_form FROM internal.paired_words) USING (run, seq, dst)
WHERE dst IS NOT NULL
