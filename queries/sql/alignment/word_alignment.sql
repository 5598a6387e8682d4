-- Links each word of a target text to the source word that it attends to most. In a pair, the second segment is the
-- target. Ties go to the first word, as when a window hides them all. One row per run, head, sequence and target word.
--
-- @needs alignable_pairs
SELECT run, layer, head, seq, i, j, src, dst, src_form, dst_form
FROM internal.top_links(false)
