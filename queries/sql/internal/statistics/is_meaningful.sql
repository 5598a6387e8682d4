-- Whether the gap between a clean and a corrupt metric is large enough to divide by. It must exceed 0.1 for a margin,
-- and 0.01 for a probability or a divergence. Given two documents or more, its 95% interval must also exclude 0.
CREATE MACRO internal.is_meaningful(metric, gap, stderr, documents) AS
abs(gap) > greatest(if(metric = 'margin', 0.1, 0.01), student_critical(degrees_of_freedom(documents)) * stderr)
