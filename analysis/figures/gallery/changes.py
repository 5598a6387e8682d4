"""The figures that compare heads: with each other, with themselves before fine-tuning, and by their importance."""

from attnwh.analysis.figures.drawing import marks
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.queries import metrics
from attnwh.queries.metrics.families import ABLATION, PLAIN_ABLATION
from attnwh.support import Row

SIMILARITY_HINT = "It needs the heads' similarity. Try `attnwh analyze similarity --run RUN`."
ABLATION_HINT = "It needs a run of a classifier or a language model. Try `attnwh ablate --run RUN`."
PRUNING_HINT = (
    "It needs a run of a classifier or a language model, with two documents or more. Try `attnwh prune --run RUN`."
)
CHANGE_HINT = (
    "It needs two versions of a model on one corpus, such as before and after training. "
    "Try `attnwh analyze change --run RUN --base-run BASE_RUN`."
)
VARIABILITY_CHANGE_HINT = f"{CHANGE_HINT} Before that, try `attnwh analyze variability --run BASE_RUN`."


def _with_metric_titles(rows: list[Row]) -> list[Row]:
    return [row | {side: metrics.find(row[side]).title for side in ("metric_a", "metric_b")} for row in rows]


def _change(name: str, title: str, citation: str, column: str, y: str, hint: str) -> Definition:
    sql = f"""
        SELECT run, layer, head, base_run, 'from ' || base_run AS panel, {column} AS value, sequences
        FROM head_change
        WHERE run IN $runs AND {column} IS NOT NULL
        ORDER BY base_run"""
    caption = "Each head is compared with the same head in the base run."
    return Definition(name, title, citation, caption, sql, marks.dots(y), hint, metric=f"{column}:{{base_run}}")


def ablation_sql(what: str) -> str:
    return f"""
        SELECT
            run, run || ' (' || concat_ws(', ', method, 'from ' || corrupt_run) || ')' AS panel,
            layer, head, {what}_change AS value,
            {what}_ci_low AS ci_low, {what}_ci_high AS ci_high, intact_{what}, sequences,
            if({PLAIN_ABLATION}, '{what}_change', 'ablation:' || {ABLATION}) AS head_metric
        FROM head_ablation
        WHERE run IN $runs AND metric != 'kl'
        QUALIFY metric = min(metric) OVER (PARTITION BY panel)
        ORDER BY panel"""


def _ablation(name: str, what: str, citation: str, draw: marks.Draw) -> Definition:
    caption = "Red means that the model does worse without the head. The tooltip has the paired 95% interval."
    title = f"Change in {what} without each head"
    return Definition(name, title, citation, caption, ablation_sql(what), draw, ABLATION_HINT, metric="{head_metric}")


CLUSTERS = [
    Definition(
        "head-map",
        "A map of the heads",
        "Signorelli 2021, figures 6.1 to 6.3",
        "Heads that attend alike lie close together. Each is marked with its layer.",
        """
        SELECT run, printf('%s (stress %.2f)', run, stress) AS panel, layer, head, x, y
        FROM head_map
        WHERE run IN $runs
        ORDER BY list_position($runs, run)""",
        marks.scatter(None, None),
        SIMILARITY_HINT,
    ),
    Definition(
        "layer-clustering",
        "Divergence between the heads of a layer",
        "Signorelli 2021, figure 6.4",
        "The mean Jensen-Shannon divergence (JSD) between two heads of a layer. Where it is low, they attend alike.",
        """
        SELECT run, layer, jsd AS value, clustering_index
        FROM layer_clustering
        WHERE run IN $runs""",
        marks.lines("Layer", "Mean JSD (bits)"),
        SIMILARITY_HINT,
    ),
]

TUNING = [
    _change("change", "How much each head changed", "Signorelli 2021, figure 6.5", "jsd", "JSD (bits)", CHANGE_HINT),
    _change(
        "entropy-change",
        "Change in entropy",
        "Signorelli 2021, figure 3.6",
        "entropy_change",
        "Change in entropy (%)",
        CHANGE_HINT,
    ),
    _change(
        "variability-change",
        "Change in variability",
        "Signorelli 2021, figure 3.8",
        "variability_change",
        "Change in variability (%)",
        CHANGE_HINT,
    ),
    Definition(
        "change-by-variability",
        "Change against variability",
        "Signorelli 2021, figure 6.6",
        "Whether the heads that depend most on their input change most. Each is marked with its layer.",
        """
        SELECT
            change.run, change.run || ' from ' || base_run AS panel, layer, head, base_run,
            variability AS x, jsd AS y
        FROM head_change AS change
        JOIN head_variability AS base USING (layer, head)
        WHERE change.run IN $runs AND base.run = base_run
        ORDER BY panel""",
        marks.scatter("Variability in the base run (summed weight)", "JSD from the base run (bits)"),
        VARIABILITY_CHANGE_HINT,
        metric="jsd:{base_run}",
    ),
    Definition(
        "change-by-variability-change",
        "Change against change in variability",
        "Signorelli 2021, figure 6.7",
        "Whether the heads that change become more variable. Each is marked with its layer.",
        """
        SELECT run, run || ' from ' || base_run AS panel, layer, head, base_run, variability_change AS x, jsd AS y
        FROM head_change
        WHERE run IN $runs AND variability_change IS NOT NULL
        ORDER BY panel""",
        marks.scatter("Change in variability (%)", "JSD from the base run (bits)"),
        CHANGE_HINT,
        metric="jsd:{base_run}",
    ),
]

IMPORTANCE = [
    _ablation("ablation", "accuracy", "Signorelli 2021, figure 7.1", marks.grid("Accuracy", "+.1%", harm=-1)),
    _ablation("ablation-loss", "loss", "after Signorelli 2021, figure 7.1", marks.grid("Loss (nats)", "+.3f", harm=1)),
    Definition(
        "importance",
        "Importance of each head",
        "Signorelli 2021, section 7.2",
        "Michel et al.'s gradient score, normalised within each layer.",
        """
        SELECT run, run AS panel, layer, head, importance AS value, rank
        FROM head_importance
        WHERE run IN $runs
        ORDER BY list_position($runs, run)""",
        marks.grid("Importance (0 to 1)", ".2f"),
        PRUNING_HINT,
        metric="importance",
    ),
    Definition(
        "pruning",
        "Accuracy as heads are removed",
        "Signorelli 2021, figure 7.2",
        "Heads are removed starting with the least important, or at random. The bars are 95% intervals.",
        """
        SELECT
            run, run AS panel, ordering, removed, 100 * share AS x, accuracy AS value, stderr, ci_low, ci_high,
            sequences
        FROM pruning_curve
        WHERE run IN $runs
        ORDER BY list_position($runs, run), ordering""",
        marks.lines("Heads removed (%)", "Accuracy", ".0%", series="ordering"),
        PRUNING_HINT,
    ),
    Definition(
        "correlations",
        "Correlations between the heads' metrics",
        "Signorelli 2021, figures 7.3 and 7.4",
        "R² over the heads. Variability, change, ablation, importance and patching appear once they are computed.",
        """
        WITH figures AS MATERIALIZED (
            SELECT run, layer, head, metric, value
            FROM head_metrics
            WHERE run IN $runs AND split_part(metric, ':', 1) IN (
                'entropy', 'abs_distance', 'sink', 'variability', 'jsd', 'entropy_change', 'variability_change',
                'accuracy_change', 'loss_change', 'importance', 'margin_change', 'patching', 'direct_effect',
                'patch_distance', 'timing'
            ) AND NOT (metric = 'abs_distance' AND run IN (SELECT run FROM runs WHERE modality = 'image'))
            QUALIFY NOT starts_with(metric, 'patching') OR count(*) OVER (PARTITION BY run, metric)
                > (SELECT count(*) / 2 FROM heads WHERE heads.run = head_metrics.run) -- only if most heads were patched
            UNION ALL
            SELECT change.run, layer, head, 'variability in ' || base_run, variability
            FROM head_change AS change
            JOIN head_variability AS base USING (layer, head)
            WHERE change.run IN $runs AND base.run = base_run
        )
        SELECT
            run, run AS panel, a.metric AS metric_a, b.metric AS metric_b,
            corr(a.value, b.value) AS r, corr(a.value, b.value) ** 2 AS value, count(*) AS heads
        FROM figures AS a
        JOIN figures AS b USING (run, layer, head)
        WHERE a.metric > b.metric
        GROUP BY run, a.metric, b.metric
        HAVING min(a.value) < max(a.value) AND min(b.value) < max(b.value)
        ORDER BY list_position($runs, run), metric_a, metric_b""",
        marks.matrix,
        reshaped=_with_metric_titles,
    ),
]
