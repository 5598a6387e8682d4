-- `placed_words` without the runs whose rows of a view are kept: FROM internal.words_unless_kept('pos_probe').
-- One row per run, sequence and idx. With no words to join `focus` to, DuckDB stops reading `focus` at once.
CREATE MACRO internal.words_unless_kept(view_name) AS TABLE
SELECT placed_words.*
FROM internal.placed_words
LEFT JOIN internal.kept_runs(view_name) USING (run)
WHERE is_kept IS NULL
