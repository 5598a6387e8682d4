-- The grid of `ablations`: every head in turn. One row per run and head.
--
-- method: zero or mean.
-- intact_accuracy: The model's accuracy with all its heads.
-- accuracy_change: Accuracy without the head, minus that.
-- accuracy_ci_low: The lower end of its paired 95% interval.
-- accuracy_ci_high: The upper end.
-- intact_loss: The model's cross-entropy with all its heads, in nats.
-- loss_change: The loss without the head, minus that.
-- loss_ci_low: The lower end of its paired 95% interval.
-- loss_ci_high: The upper end.
SELECT
    run, layer, head, method, sequences,
    intact_accuracy, accuracy_change, accuracy_change_stderr, accuracy_ci_low, accuracy_ci_high,
    intact_loss, loss_change, loss_change_stderr, loss_ci_low, loss_ci_high
FROM ablations
WHERE layer IS NOT NULL
