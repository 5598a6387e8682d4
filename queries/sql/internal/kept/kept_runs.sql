-- The runs whose rows of a view are kept, and which that view must therefore not compute:
-- FROM internal.kept_runs('pos_probe'). One row per run. There are none in an export, nor for a view named NULL.
--
-- is_kept: Always true. Leave these runs out with LEFT JOIN and `is_kept IS NULL`.
CREATE MACRO internal.kept_runs(view_name) AS TABLE
-- A warehouse's catalog has another definition: see queries/kept/views.py.
SELECT NULL::VARCHAR AS run, true AS is_kept
WHERE false
