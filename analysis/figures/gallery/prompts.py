"""The figures about prompts: attention from one span to another, and how much of a context a head needs."""

from attnwh.analysis.figures.drawing import marks
from attnwh.analysis.figures.gallery.definition import Definition

PANEL = "$src_span || ' → ' || $dst_span AS panel, $src_span AS src_span, $dst_span AS dst_span"
# A sequence with one span has nothing to rank.
RIGHT_SPAN_FIRST = """
            SELECT run, layer, head, seq, ranked.doc, max((rank = 1)::INTEGER) AS value, sum(1 / spans) AS uniform
            FROM span_ranking($run, $src_span, $dst_span) AS ranked
            JOIN sequences USING (run, seq, label)
            WHERE spans > 1
            GROUP BY run, layer, head, seq, ranked.doc
        """
SPANS_HINT = (
    "It needs two spans, the rows of the first, and either their totals or all the weights. For an example, try "
    "`attnwh ingest --model gpt2 --corpus builtin:needles --limit 20 --level token --from-span answer --no-attention`."
)

SPANS = [
    Definition(
        "retrieval-heads",
        "Retrieval score",
        "Wu et al. 2024",
        "How often a head points at the word that is about to be copied.",
        f"""
        SELECT run, layer, head, {PANEL}, score AS value, stderr, uniform, sequences
        FROM retrieval_heads($run, $src_span, $dst_span)
        -- Where no word is copied, even a random pick scores 0.
        QUALIFY max(uniform) OVER () > 0""",
        marks.dots("Share of the copied words", ".0%"),
        f"It needs a span that repeats words of an earlier one. {SPANS_HINT}",
        metric="retrieval:{src_span}:{dst_span}",
    ),
    Definition(
        "lookback",
        "Lookback ratio",
        "Chuang et al. 2024",
        "At 1 the attending span looks only at the other span, and at 0 only at itself.",
        f"""
        WITH ratios AS (FROM lookback($run, $src_span, $dst_span))
        SELECT run, layer, head, {PANEL}, lookback AS value, lookback_stderr AS stderr, uniform,
            lookback_sequences AS sequences
        FROM clustered_means('ratios', ['run', 'layer', 'head'], ['lookback', 'uniform'])
        WHERE $src_span != $dst_span
        -- Where the first span cannot see the second, even uniform attention gives 0.
        QUALIFY max(uniform) OVER () > 0""",
        marks.dots("Lookback ratio"),
        f"It needs one span that can see another. {SPANS_HINT}",
        metric="lookback:{src_span}:{dst_span}",
    ),
    Definition(
        "span-ranking",
        "Which span the heads rank first, by its place",
        "after Liu et al. 2023",
        "The share of heads that attend most to the span in each place, with 95% intervals.",
        f"""
        WITH firsts AS (
            SELECT run, place, doc, avg((rank = 1)::INTEGER) AS value, avg(1 / spans) AS chance
            FROM span_ranking($run, $src_span, $dst_span)
            WHERE spans > 1
            GROUP BY run, place, seq, doc
        )
        SELECT
            run, place AS x, {PANEL}, value, value_stderr AS stderr, value_ci_low AS ci_low, value_ci_high AS ci_high,
            chance, n AS sequences
        FROM clustered_means('firsts', ['run', 'place'], ['value', 'chance'])""",
        marks.lines(
            "Place among the spans, from 0", "Ranked first", ".0%", also={"heads": "value", "chance": "chance"}
        ),
        "It needs a list in a `--template`, such as passages, and a span that attends to them.",
    ),
    Definition(
        "span-accuracy",
        "How often a head ranks the right span first",
        "after Liu et al. 2023",
        "The right span is the one that has the sequence's label. The dashed line is chance.",
        f"""
        WITH right_ones AS ({RIGHT_SPAN_FIRST})
        SELECT run, layer, head, {PANEL}, value, value_stderr AS stderr, uniform, value_sequences AS sequences
        FROM clustered_means('right_ones', ['run', 'layer', 'head'], ['value', 'uniform'])""",
        marks.dots("Ranked first", ".0%", "chance"),
        "It needs a list in a `--template`, and the place of the right item as the `--label-column`.",
        metric="right_span:{src_span}:{dst_span}",
    ),
    Definition(
        "attention-budget",
        "Share of its positions that a head needs",
        "for sizing a KV cache",
        "How many positions cover a share of a row's weight, as a share of the positions that the row may see.",
        """
        SELECT
            run, layer, head, printf('to cover %g of its weight', $mass::DOUBLE) AS panel, $mass AS mass,
            share AS value, share_stderr AS stderr, share_uniform AS uniform, positions, sequences
        FROM attention_budget($run, $mass)""",
        marks.dots("Share of the visible positions", ".0%"),
        "It needs --mass in a report. To draw it alone, try `attnwh plot attention-budget --run RUN -o budget.svg`.",
        metric="budget:{mass}",
    ),
]
