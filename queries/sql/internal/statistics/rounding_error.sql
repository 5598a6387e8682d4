-- The most that rounding can have changed a small stored weight, given `runs.settings`. That is half of 2^-16, or 0
-- with --precision float32.
CREATE MACRO internal.rounding_error(settings) AS if((settings->>'precision') = 'compact', 2 ^ -17, 0)
