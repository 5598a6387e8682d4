-- How far rounding can have moved a small stored weight, given `runs.settings`: half of 2^-16, or 0 in float32.
CREATE MACRO internal.rounding_error(settings) AS if((settings->>'precision') = 'compact', 2 ^ -17, 0)
