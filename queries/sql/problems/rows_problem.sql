-- Why a metric that needs every row cannot be computed for a run, or NULL if it can.
CREATE MACRO rows_problem(name, sources) AS
CASE WHEN sources != 'all' THEN
    'Run ' || name || ' was ingested with --from-span or --from-last (' || sources || '), and this needs all its rows. '
    || 'Ingest it without those flags.'
END
