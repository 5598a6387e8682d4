-- Each real word of a target, or of a pair's second segment, with the real word of the first that it attends to most.
-- One row per run, head, sequence and such word. Ties go to the first, as where a window hides them all.
--
-- @needs alignable_pairs
SELECT run, layer, head, seq, i, j, src, dst, src_form, dst_form
FROM internal.top_links(false)
