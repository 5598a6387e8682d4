-- What the task loses without some heads (Signorelli 2021, 7.1), after `attnwh ablate`. One row per run and removal.
--
-- removed: The heads, as --heads names them.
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
WITH by_document AS (
    SELECT
        run, removed, method, layer, head,
        count(*) AS m,
        sum(intact_accuracy) AS accuracies,
        sum(intact_loss) AS losses,
        sum(accuracy_change) AS accuracy_changes,
        sum(loss_change) AS loss_changes
    FROM ablation_sequences
    JOIN sequences USING (run, seq)
    GROUP BY run, removed, method, layer, head, doc
),

estimates AS (
    SELECT
        run, removed, method, layer, head,
        sum(m)::BIGINT AS sequences,
        sum(accuracies) / sum(m) AS intact_accuracy,
        sum(accuracy_changes) / sum(m) AS accuracy_change,
        clustered_stderr(accuracy_changes, m) AS accuracy_change_stderr,
        sum(losses) / sum(m) AS intact_loss,
        sum(loss_changes) / sum(m) AS loss_change,
        clustered_stderr(loss_changes, m) AS loss_change_stderr,
        student_critical(nullif(count(*) - 1, 0)::DOUBLE) AS reach
    FROM by_document
    GROUP BY run, removed, method, layer, head
)

SELECT
    run, removed, method, layer, head, sequences,
    intact_accuracy, accuracy_change, accuracy_change_stderr,
    accuracy_change - reach * accuracy_change_stderr AS accuracy_ci_low,
    accuracy_change + reach * accuracy_change_stderr AS accuracy_ci_high,
    intact_loss, loss_change, loss_change_stderr,
    loss_change - reach * loss_change_stderr AS loss_ci_low,
    loss_change + reach * loss_change_stderr AS loss_ci_high
FROM estimates
