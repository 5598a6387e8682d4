"""The figures of a fitted scorer."""

from attnwh.analysis.figures.drawing import fit_marks
from attnwh.analysis.figures.gallery.definition import Definition

CHOSEN = "run IN $runs AND name = coalesce($fit, name)"
HINT = "It needs a fit. Try `attnwh fit --run RUN --name NAME --metric entropy --target label --positive LABEL`."

SCORERS = [
    Definition(
        "fit-weights",
        "The heads of a fitted scorer, and their weights",
        "after Chuang et al. 2024",
        "Heads that measure much the same thing share one effect, and can even get opposite signs. "
        "A pale bar's head was chosen by few of the folds.",
        f"""
        SELECT run, run || ': ' || name AS panel, name AS fit, layer, head, weight AS value, own_auroc, folds
        FROM fit_heads
        WHERE {CHOSEN}
        ORDER BY list_position($runs, run), name, weight DESC""",
        fit_marks.weights,
        HINT,
        metric="fit:{fit}",
    ),
    Definition(
        "fit-roc",
        "How well a fitted scorer does on held-out documents",
        "ROC curves",
        "Every example is scored by a fit that did not see its document. The dashed line is chance.",
        f"""
        WITH scored AS (
            SELECT
                run, name, fit_scores.positive, unnest([1, 2, 3, 4]) AS place,
                unnest(['fitted heads', 'best single head', 'mean of all heads', 'length and position']) AS series,
                unnest([score, best_head_score, mean_score, position_score]) AS threshold,
                unnest([auroc, best_head_auroc, mean_auroc, position_auroc]) AS auroc
            FROM fit_scores JOIN fits USING (run, name)
            WHERE {CHOSEN}
        ),
        rates AS (
            SELECT
                run, name, place, series, auroc,
                count_if(NOT positive) OVER above / count_if(NOT positive) OVER curve AS false_positives,
                count_if(positive) OVER above / count_if(positive) OVER curve AS value
            FROM scored
            WINDOW curve AS (PARTITION BY run, name, place), above AS (curve ORDER BY threshold DESC)
            UNION ALL
            SELECT DISTINCT run, name, place, series, auroc, 0, 0 FROM scored
        )
        -- At most 200 steps of each curve are kept.
        SELECT
            run, run || ': ' || name AS panel, series, auroc,
            max(false_positives) AS false_positives, max(value) AS value
        FROM rates
        GROUP BY run, name, place, series, auroc, ceil(100 * (false_positives + value))
        ORDER BY list_position($runs, run), name, place, false_positives, value""",
        fit_marks.roc_curves,
        HINT,
    ),
]
