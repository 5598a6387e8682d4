-- Why a metric of positions within one text cannot be computed for a run, or NULL if it can.
CREATE MACRO square_problem(name, stack) AS
CASE WHEN stack = 'cross' THEN
    'Run ' || name || ' has attention from a target to its source, and this needs attention within one text. '
    || 'Ingest it with --stack encoder or decoder.'
END
