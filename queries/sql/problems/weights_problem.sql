-- Why a metric that needs every weight cannot be computed for a run, or NULL if it can.
CREATE MACRO weights_problem(name, stored) AS
CASE stored
    WHEN 'all' THEN NULL
    WHEN 'none' THEN 'Run ' || name || ' was ingested with --no-attention, and this needs its weights. '
        || 'Ingest it without that flag.'
    WHEN 'sparse' THEN 'Run ' || name || ' was ingested with --min-weight or --top-k, and this needs all its weights. '
        || 'Ingest it without those flags.'
    ELSE 'There is no run ' || name || '. `attnwh ls` lists the runs.'
END
