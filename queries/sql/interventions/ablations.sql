-- How the model's task suffers when heads are removed, after `attnwh ablate`. It follows Signorelli (2021, 7.1). One
-- row per run and removed head or set of heads.
--
-- method: What replaced the heads' output: zero or mean.
-- layer: The removed head's layer. NULL for a set of heads given with --heads.
-- head: The removed head. NULL for a set of heads given with --heads.
-- intact_accuracy: The model's accuracy with all its heads.
-- accuracy_change: The accuracy without the heads, minus `intact_accuracy`.
-- accuracy_ci_low: The lower end of the paired 95% interval of `accuracy_change`.
-- accuracy_ci_high: The upper end of the paired 95% interval of `accuracy_change`.
-- intact_loss: The model's cross-entropy with all its heads, in nats.
-- loss_change: The loss without the heads, minus `intact_loss`.
-- loss_ci_low: The lower end of the paired 95% interval of `loss_change`.
-- loss_ci_high: The upper end of the paired 95% interval of `loss_change`.
-- intact_margin: The mean of `predictions.margin` with all heads. NULL for a run with neither labels nor answers.
-- margin_change: The margin without the heads, minus `intact_margin`.
-- margin_ci_low: The lower end of the paired 95% interval of `margin_change`.
-- margin_ci_high: The upper end of the paired 95% interval of `margin_change`.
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
