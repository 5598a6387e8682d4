"""The figures of what each head does to an answer."""

from attnwh.analysis.figures.gallery import marks
from attnwh.analysis.figures.gallery.changes import ablation_sql
from attnwh.analysis.figures.gallery.definition import Definition

NAMED = "The strongest heads are named, and the tooltip has the 95% interval."

EFFECTS = [
    Definition(
        "patching",
        "How much of the answer each head carries",
        "Wang et al. 2022",
        f"A red head works against the answer. {NAMED} "
        "A patch is not drawn if the clean and corrupt margins hardly differ.",
        """
        SELECT
            run, concat_ws(' ', run || ':', direction, part, 'at ' || span, 'by ' || nullif(method, 'exact'),
                'against', corrupt_run) AS panel,
            layer, head, effect AS value, ci_low, ci_high, sequences, left_out
        FROM head_patching
        WHERE run IN $runs AND meaningful
        ORDER BY list_position($runs, run), corrupt_run, direction DESC, part, span NULLS FIRST, method""",
        marks.effects("Share of the margin"),
        "It needs a run with answers, and a run of corrupt inputs on which the margin differs. "
        "Try `attnwh patch --run RUN --corrupt-run CORRUPT_RUN`.",
    ),
    Definition(
        "direct-effect",
        "What each head adds directly to the answer's logit",
        "Elhage et al. 2021",
        f"A red head favours the foil. {NAMED}",
        """
        SELECT run, run AS panel, layer, head, effect AS value, ci_low, ci_high, logit_difference, sequences
        FROM head_direct_effect
        WHERE run IN $runs
        ORDER BY list_position($runs, run)""",
        marks.effects("Logit difference"),
        "It needs a run with --answer-column and --foil-column. Try `attnwh analyze direct --run RUN`.",
    ),
    Definition(
        "ablation-margin",
        "Change in the margin without each head",
        "after Michel et al. 2019",
        f"Red means that the model does worse without the head. {NAMED}",
        ablation_sql("margin"),
        marks.effects("Margin (nats)"),
        "It needs a run with answers, or a classifier's run with labels. Try `attnwh ablate --run RUN`.",
    ),
]
