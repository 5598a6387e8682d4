-- Why a metric that takes weights for shares cannot be computed for a run, or NULL if it can.
CREATE MACRO shares_problem(name, kind) AS
CASE WHEN kind = 'effective' THEN 'Run ' || name || ' has effective attention, which can be negative. Use another --kind.' END
