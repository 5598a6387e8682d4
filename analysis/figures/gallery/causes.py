"""The figures of what each head does to an answer."""

from attnwh.analysis.figures.gallery import marks
from attnwh.analysis.figures.gallery.changes import ablation_sql
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.analysis.figures.gallery.remedies import Remedy, way

IOI = "ingest --model gpt2 --corpus builtin:ioi --answer-column answer --foil-column foil --run {ioi}"
NAMED = "The strongest heads are named, and the tooltip has the 95% interval."


def _answered(condition: str, command: str, needs: str, *also: str) -> Remedy:
    """A command on a run that meets the condition, or else on GPT-2 and built-in prompts."""
    fresh = command.format(run="{ioi}", twin="{ioi_corrupt}")
    return Remedy((way(condition, command), way(None, IOI, *also, fresh)), f"It needs {needs}.")


EFFECTS = [
    Definition(
        "patching",
        "How much of the answer each head carries",
        "Wang et al. 2022",
        f"Red works against the answer. {NAMED} A patch between margins that hardly differ is not drawn.",
        """
        SELECT
            run, concat_ws(' ', run || ':', direction, part, 'at ' || span, 'by ' || nullif(method, 'exact'),
                'against', corrupt_run) AS panel,
            layer, head, effect AS value, ci_low, ci_high, sequences, left_out
        FROM head_patching
        WHERE run IN $runs AND meaningful
        ORDER BY list_position($runs, run), corrupt_run, direction DESC, part, span NULLS FIRST, method""",
        marks.effects("Share of the margin"),
        _answered(
            "answered AND twin IS NOT NULL AND run NOT IN (SELECT run FROM head_patching)",
            "patch --run {run} --corrupt-run {twin}",
            "a run with answers, and one of corrupt inputs on which the margin differs",
            "ingest --like {ioi} --text-column corrupt --run {ioi_corrupt}",
        ),
        reads="head_patching",
    ),
    Definition(
        "direct-effect",
        "What each head writes straight into the answer",
        "Elhage et al. 2021",
        f"Red favours the foil. {NAMED}",
        """
        SELECT run, run AS panel, layer, head, effect AS value, ci_low, ci_high, logit_difference, sequences
        FROM head_direct_effect
        WHERE run IN $runs
        ORDER BY list_position($runs, run)""",
        marks.effects("Logit difference"),
        _answered("has_foils AND stack = 'encoder'", "analyze direct --run {run}", "a run with answers and foils"),
        reads="head_direct_effect",
    ),
    Definition(
        "ablation-margin",
        "Change in the margin without each head",
        "after Michel et al. 2019",
        f"Red is worse without the head. {NAMED}",
        ablation_sql("margin"),
        marks.effects("Margin (nats)"),
        _answered("answered OR classifies", "ablate --run {run}", "a run with answers, or a classifier's with labels"),
        reads="head_patching",  # an export without it has no margins either
    ),
]
