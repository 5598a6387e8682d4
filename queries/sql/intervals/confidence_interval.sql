-- The 95% interval of an estimate, as a struct of `ci_low` and `ci_high`. Give the estimate, its standard error and its
-- `effective_documents`. The interval is Wilson's if `is_share` is true, and otherwise Student's. Both ends are NULL
-- without a standard error.
CREATE MACRO confidence_interval(estimate, stderr, documents, is_share) AS
-- The arguments go through a one-item list, so that each is computed once.
[
    CASE
        WHEN given.has_bounds AND given.error IS NOT NULL
            THEN internal.wilson_interval(given.center, given.error, given.count, given.t)
        ELSE {'ci_low': given.center - given.t * given.error, 'ci_high': given.center + given.t * given.error}
    END
    FOR given IN [{
        'center': estimate::DOUBLE, 'error': stderr::DOUBLE, 'count': documents::DOUBLE, 'has_bounds': is_share,
        't': student_critical(degrees_of_freedom(documents))
    }]
][1]
