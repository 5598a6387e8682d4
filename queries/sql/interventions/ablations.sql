-- What the task loses without some heads (Signorelli 2021, 7.1), after `attnwh ablate`. One row per run and removal.
--
-- method: zero or mean.
-- layer: The layer, in the grid of single heads; NULL for a set given with --heads.
-- head: Likewise the head.
-- intact_accuracy: The model's accuracy with all its heads.
-- accuracy_change: Accuracy without the heads, minus that.
-- accuracy_ci_low: The lower end of its paired 95% interval.
-- accuracy_ci_high: The upper end.
-- intact_loss: The model's cross-entropy with all its heads, in nats.
-- loss_change: The loss without the heads, minus that.
-- loss_ci_low: The lower end of its paired 95% interval.
-- loss_ci_high: The upper end.
-- intact_margin: The mean of `predictions.margin`. NULL for a run with neither labels nor answers.
-- margin_change: The margin without the heads, minus that.
-- margin_ci_low: The lower end of its paired 95% interval.
-- margin_ci_high: The upper end.
WITH placed AS (
    SELECT ablation_sequences.*, doc FROM ablation_sequences JOIN sequences USING (run, seq)
)

SELECT
    run, removed, method, layer, head, n AS sequences,
    intact_accuracy, accuracy_change, accuracy_change_stderr,
    accuracy_change_ci_low AS accuracy_ci_low, accuracy_change_ci_high AS accuracy_ci_high,
    intact_loss, loss_change, loss_change_stderr,
    loss_change_ci_low AS loss_ci_low, loss_change_ci_high AS loss_ci_high,
    intact_margin, margin_change, margin_change_stderr,
    margin_change_ci_low AS margin_ci_low, margin_change_ci_high AS margin_ci_high,
    loss_change_df AS df
FROM clustered_means(
    'placed',
    ['run', 'removed', 'method', 'layer', 'head'],
    ['intact_accuracy', 'accuracy_change', 'intact_loss', 'loss_change', 'intact_margin', 'margin_change'],
    shares := []
)
