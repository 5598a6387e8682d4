-- How much a document's squared residual counts in a standard error: 1 / (1 - size / total). A large document pulls the
-- estimate towards itself, so its residual understates its error. NULL if it is the only document.
CREATE MACRO internal.document_weight(size, total) AS
-- DuckDB 1.4 takes no window function as a macro's argument, so callers give `total` a name first.
1 / nullif(1 - size / total, 0)
