"""The figures of what each head does to an answer."""

from attnwh.analysis.figures.drawing import circuit_marks, marks
from attnwh.analysis.figures.gallery.changes import ablation_sql
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.queries.metrics.families import PATCH

NAMED = "The strongest are named, and the tooltip has the 95% interval."
OF_RUNS = "corrupt_run = coalesce($corrupt_run, corrupt_run) AND metric = coalesce($metric, metric)"
CIRCUIT_NAME = "concat(run, ' against ', corrupt_run, ' (', metric, ')')"
CIRCUIT_HINT = (
    "It needs a run with answers, and a run of corrupt inputs on which the metric differs enough to be "
    "`meaningful`. "
    "Try `attnwh circuit --run RUN --corrupt-run CORRUPT_RUN`."
)

EFFECTS = [
    Definition(
        "patching",
        "How much of the answer each head or MLP carries",
        "Wang et al. 2022",
        f"A red cell works against the answer. {NAMED} "
        "A patch is not drawn if the clean and corrupt inputs hardly differ in their metric.",
        f"""
        SELECT
            run, concat_ws(' ', run || ':', direction, part, 'at ' || span, 'by ' || nullif(method, 'exact'),
                'against', corrupt_run, '(' || nullif(metric, 'margin') || ')') AS panel,
            layer, head, effect AS value, ci_low, ci_high, sequences, left_out, {PATCH} AS patch
        FROM (FROM head_patching UNION ALL BY NAME FROM patchings WHERE layer IS NOT NULL AND head IS NULL)
        WHERE run IN $runs AND meaningful AND {OF_RUNS}
            AND part = coalesce($part, part) AND method = coalesce($method, method)
            AND direction = coalesce($direction, direction) AND coalesce(span, '*') = coalesce($at, span, '*')
        ORDER BY list_position($runs, run), corrupt_run, direction DESC, part, span NULLS FIRST, method, metric""",
        marks.effects("Share of the answer"),
        "It needs a run with answers, and a run of corrupt inputs on which the margin differs. "
        "Try `attnwh patch --run RUN --corrupt-run CORRUPT_RUN`.",
        metric="patching:{patch}",
    ),
    Definition(
        "direct-effect",
        "What each head or MLP adds directly to the answer's logit",
        "Elhage et al. 2021",
        f"A red cell favours the foil. {NAMED}",
        """
        SELECT run, run AS panel, layer, head, effect AS value, ci_low, ci_high, logit_difference, sequences
        FROM (FROM head_direct_effect UNION ALL BY NAME FROM direct_effects WHERE starts_with(component, 'mlp'))
        WHERE run IN $runs
        ORDER BY list_position($runs, run)""",
        marks.effects("Logit difference"),
        "It needs a run with --answer-column and --foil-column. Try `attnwh analyze direct --run RUN`.",
        metric="direct_effect",
    ),
    Definition(
        "ablation-margin",
        "Change in the margin without each head",
        "after Michel et al. 2019",
        f"Red means that the model does worse without the head. {NAMED}",
        ablation_sql("margin"),
        marks.effects("Margin (nats)"),
        "It needs a run with answers, or a classifier's run with labels. Try `attnwh ablate --run RUN`.",
        metric="{head_metric}",
    ),
    Definition(
        "circuit",
        "The strongest connections",
        "after Hanna et al. 2024",
        "A solid line's width is its confirmed effect. A dashed line's is only an estimate, which can be far off. "
        "A line enters a head at its query (q), key (k) or value (v).",
        f"""
        SELECT
            run, {CIRCUIT_NAME} AS panel, corrupt_run, metric, rank, sender, receiver, input,
            sender_layer, layer,
            if(confirmed, 'confirmed', 'estimated') AS status, coalesce(effect, estimate) AS value, estimate,
            if(confirmed, effect_ci_low, ci_low) AS ci_low, if(confirmed, effect_ci_high, ci_high) AS ci_high
        FROM connections
        WHERE run IN $runs AND meaningful AND {OF_RUNS} AND rank <= $size
        ORDER BY list_position($runs, run), corrupt_run, metric, rank""",
        circuit_marks.graph,
        CIRCUIT_HINT,
    ),
    Definition(
        "faithfulness",
        "How many connections are enough",
        "after Mueller et al. 2025",
        "Every point is measured exactly, on other documents than those whose estimates chose its connections. "
        "The bars are 95% intervals.",
        f"""
        SELECT
            run, {CIRCUIT_NAME} || if(intact > 0, format(', with {{:,}} others intact', intact), '') AS panel,
            size, unnest(['the strongest', 'a random choice']) AS series,
            unnest([faithfulness, random]) AS value,
            unnest([ci_low, random_ci_low]) AS ci_low, unnest([ci_high, random_ci_high]) AS ci_high, sequences
        FROM circuit_curve
        WHERE run IN $runs AND meaningful AND {OF_RUNS} AND size > 0
        ORDER BY list_position($runs, run), corrupt_run, metric, size""",
        circuit_marks.curve,
        CIRCUIT_HINT,
    ),
]
