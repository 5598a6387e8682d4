"""The figures about what heads and layers know of language."""

from attnwh.analysis.figures.drawing import marks
from attnwh.analysis.figures.gallery.definition import Definition

PARSED_HINT = (
    "It needs parsed words: a treebank, or text that was ingested without `--annotator none` and without "
    "`--level token`. The demo corpus is parsed, so try `attnwh ingest --model bert`."
)


def _relation_heads(name: str, title: str, citation: str, caption: str, rules: str) -> Definition:
    sql = f"""
        WITH best AS (
            SELECT *
            FROM best_dependency_heads
            WHERE run IN $runs AND {rules} AND relation_level != 'subtype'
            QUALIFY row_number() OVER (PARTITION BY run, relation ORDER BY accuracy DESC, rule DESC) = 1
        )
        SELECT
            run, run AS panel, relation AS item, rule, layer, head, n, accuracy AS value, stderr, heldout_accuracy,
            baseline_accuracy AS baseline, baseline_delta,
            printf('%.1f%% (%d-%d%s)', 100 * accuracy, layer, head, if(rule = 'reverse', ' R', '')) AS text
        FROM best
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY n DESC, relation_level, relation) <= 26
        ORDER BY list_position($runs, run), n DESC, relation"""
    return Definition(
        name,
        title,
        citation,
        caption,
        sql,
        marks.bars("Accuracy", "best fixed offset"),
        PARSED_HINT,
        metric="dependency:{rule}:{item}",
    )


SYNTAX = [
    Definition(
        "pos-heads",
        "The best head for each part of speech",
        "Signorelli 2021, figure 5.1",
        "How often a word's most attended position has that part of speech. "
        "To compare two runs, use the macro compare_best_heads.",
        """
        SELECT
            run, run AS panel, upos AS item, layer, head, accuracy AS value, stderr, base_rate AS baseline,
            printf('%.1f%% (%d-%d)', 100 * accuracy, layer, head) AS text
        FROM best_pos_heads
        WHERE run IN $runs AND rule = 'any'
        ORDER BY list_position($runs, run), upos""",
        marks.bars("Accuracy", "base rate"),
        PARSED_HINT,
        metric="pos:any:{item}",
    ),
    _relation_heads(
        "relation-heads",
        "The best head for each dependency relation",
        "Signorelli 2021, figure 5.2",
        "How often a word's most attended position is its parent, for the 25 commonest relations. "
        "The best of many heads is partly lucky, so the tooltip has its accuracy on held-out documents.",
        "rule = 'any'",
    ),
    _relation_heads(
        "relation-heads-words",
        "The best head for each relation, among words and in either direction",
        "Zhang 2019, table 1",
        "This is scored as by Clark et al.: special tokens and the word itself are left out. "
        "An R marks the rule `reverse`, where the parent attends to the word.",
        "rule != 'any'",
    ),
    Definition(
        "parse",
        "Parsing probes",
        "Signorelli 2021, figure 5.3; Zhang 2019, table 2",
        "Unlabelled attachment score on held-out text. UUAS ignores the arcs' direction, so it is not comparable.",
        """
        SELECT
            run, run AS panel, probe || if(uas IS NULL, ' (UUAS)', '') AS item, coalesce(uas, uuas) AS value,
            stderr, n, baseline, test_run, printf('%.1f%%', 100 * coalesce(uas, uuas)) AS text
        FROM parse_probe
        WHERE run IN $runs
        ORDER BY list_position($runs, run), uas NULLS LAST, layer, probe""",
        marks.bars("Score", "next word"),
        "It needs a run of parsed words, with five documents or more. Try `attnwh analyze parse --run RUN`.",
    ),
    Definition(
        "coref",
        "The best head for coreference",
        "Zhang 2019, section 3.2.1",
        "How often a mention attends most to an antecedent, for the best head of each type of mention.",
        """
        SELECT
            run, run AS panel, mention_type AS item, layer, head, n, accuracy AS value, stderr,
            nearest_accuracy, head_match_accuracy AS baseline,
            printf('%.1f%% (%d-%d)', 100 * accuracy, layer, head) AS text
        FROM head_coref
        WHERE run IN $runs
        QUALIFY row_number() OVER (PARTITION BY run, mention_type ORDER BY accuracy DESC, layer, head) = 1
        ORDER BY list_position($runs, run), mention_type""",
        marks.bars("Accuracy", "same head word"),
        "It needs a CoNLL-U file that has `Entity=` annotations, such as GUM, ingested with `--window 128`. "
        "Try `attnwh analyze coref --run RUN`.",
        metric="coref:{item}",
    ),
]

ALIGNMENT = [
    Definition(
        "alignment",
        "How well each head aligns words",
        "Och and Ney 2003",
        "Each word of the target is linked to the word of the source that it attends to most. Lower is better.",
        """
        SELECT run, layer, head, aer AS value, stderr, baseline_aer AS uniform, "precision", recall, sequences
        FROM alignment_probe
        WHERE run IN $runs""",
        marks.dots("Alignment error rate", ".0%", "the diagonal"),
        "It needs a parallel corpus and a file of its word links: see `attnwh annotate --help`.",
        metric="aer",
    ),
]

LAYERS = [
    Definition(
        "layer-points",
        "A sequence's words, layer by layer",
        "Zhang 2019, figures 3 and 4",
        "Hidden states projected by PCA, at up to six evenly spaced layers.",
        """
        WITH points AS (
            SELECT *, max(layer) OVER (PARTITION BY run) AS last
            FROM layer_points
            WHERE run IN $runs
            QUALIFY seq = coalesce($seq, min(seq) OVER (PARTITION BY run))
        )
        SELECT
            run, printf('%s, seq %d, layer %d', run, seq, layer) AS panel, layer, form, points.role, cluster, x, y
        FROM points
        JOIN words USING (run, seq, idx)
        WHERE layer IN [round(last * step / 5) FOR step IN range(6)]
        ORDER BY list_position($runs, run), layer, points.role != 'other', idx""",
        marks.words_in_a_plane,
        "It needs the hidden states of that sequence. Try `attnwh analyze layers --run RUN`, with the same --seq.",
    ),
    Definition(
        "layer-phases",
        "The phases of answering a question",
        "Zhang 2019, section 2.1",
        "How near the question is to its supporting facts, and how far the answer stands out, with 95% intervals.",
        """
        SELECT
            run, layer, run || ': ' || answers AS answers,
            unnest(['Advantage of supporting facts (cosine)', 'Separation of the answer (ratio)']) AS panel,
            unnest([fact_advantage, answer_separation]) AS value,
            unnest([fact_advantage_stderr, answer_separation_stderr]) AS stderr,
            unnest([fact_advantage_ci_low, answer_separation_ci_low]) AS ci_low,
            unnest([fact_advantage_ci_high, answer_separation_ci_high]) AS ci_high,
            sequences
        FROM layer_phases
        WHERE run IN $runs
        ORDER BY panel, run, answers""",
        marks.lines("Layer", "Mean over questions", series="answers"),
        "It needs questions with their answers, as in SQuAD, HotpotQA or bAbI. Try `attnwh analyze layers --run RUN`.",
    ),
    Definition(
        "edge-probes",
        "Edge probes",
        "Zhang 2019, figures 5 to 7",
        "How well a small classifier predicts labels from each layer, on held-out examples. Layer 0 is the embeddings.",
        """
        SELECT run, task AS panel, layer, macro_f1 AS value, control_f1, majority_f1, n
        FROM edge_probe
        WHERE run IN $runs
        ORDER BY task""",
        marks.lines(
            "Layer", "Macro F1", also={"probe": "value", "shuffled labels": "control_f1", "majority": "majority_f1"}
        ),
        "It needs labelled spans in five documents or more. Try `attnwh analyze edge-probe --run RUN --task entities`.",
    ),
]
