"""What the report says of a head when it is clicked: its figures, its relations and its strongest examples."""

from collections import defaultdict

from attnwh.analysis.figures.gallery.scope import LABEL
from attnwh.queries.session import Session
from attnwh.support import Row

METRICS = """
SELECT
    layer || '-' || head AS name, metric, value,
    rank() OVER (PARTITION BY metric ORDER BY value DESC) AS rank, count(*) OVER (PARTITION BY metric) AS among
FROM head_metrics
WHERE run = $run AND isfinite(value) AND split_part(metric, ':', 1) NOT IN (
    'pos', 'pos_share', 'dependency', 'offset', 'to_parent', 'from_parent', 'importance_rank'
)
ORDER BY metric"""

RELATIONS = """
WITH baselines AS (
    SELECT relation, max(accuracy) AS baseline FROM dependency_baseline WHERE run = $run GROUP BY relation
),
ranked AS (
    SELECT
        layer, head, relation, rule, n, accuracy,
        rank() OVER (PARTITION BY relation, rule ORDER BY accuracy DESC) AS rank
    FROM dependency_probe
    WHERE run = $run AND rule != 'any' AND n >= 10
)
SELECT layer || '-' || head AS name, relation, rule, n, accuracy, baseline, rank
FROM ranked
JOIN baselines USING (relation)
WHERE accuracy > baseline + 2 * sqrt(baseline * (1 - baseline) / n)
QUALIFY row_number() OVER (PARTITION BY layer, head ORDER BY accuracy - baseline DESC, relation, rule) <= 6
ORDER BY accuracy - baseline DESC, relation, rule"""

# A head's examples are its most focused words, one to a sequence. The penalties, which exceed any entropy, put last
# the words that look at no other word, and then very short sequences. Of a long sequence, the arc's two ends are kept.
EXAMPLES = """
WITH scored AS (
    SELECT
        layer, head, seq, idx, top_any,
        coalesce(entropy::DOUBLE, 20) + if(top_any = top_word AND top_any > 0, 0, 200) + if(length < 8, 100, 0) AS score
    FROM focus
    JOIN positions USING (run, seq, idx)
    WHERE run = $run AND special IS NULL AND top_any IS NOT NULL
),
examples AS MATERIALIZED (
    SELECT layer, head, seq, arg_min([idx, top_any], score) AS ends, min(score) AS best
    FROM scored
    GROUP BY layer, head, seq
    QUALIFY row_number() OVER (PARTITION BY layer, head ORDER BY best, seq) <= 3
),
shown AS MATERIALIZED (
    SELECT layer, head, seq, idx, ends, best, form, if(special IS NULL, top_any, NULL) AS target
    FROM examples
    JOIN (SELECT seq, idx, form, special, length FROM positions WHERE run = $run) AS positions USING (seq)
    JOIN (SELECT layer, head, seq, idx, top_any FROM focus WHERE run = $run) AS focus USING (layer, head, seq, idx)
    WHERE length <= 18 OR least(abs(idx - ends[1]), abs(idx - ends[2])) <= if(abs(ends[1] - ends[2]) < 6, 6, 3)
),
weights AS (
    SELECT layer, head, seq, src AS idx, weight
    FROM attention
    SEMI JOIN (SELECT layer, head, seq, idx AS src, target AS dst FROM shown) AS arcs USING (layer, head, seq, src, dst)
    WHERE run = $run
)
SELECT
    layer || '-' || head AS name, seq, ends[1] AS focus,
    list(idx ORDER BY idx) AS places, list(left(form, 40) ORDER BY idx) AS forms,
    list(target ORDER BY idx) AS targets, list(round(weight::DOUBLE, 3) ORDER BY idx) AS weights
FROM shown
LEFT JOIN weights USING (layer, head, seq, idx)
GROUP BY layer, head, seq, ends, best
ORDER BY best, seq"""

SEQUENCES = f"""
SELECT seq, length, left({LABEL}, 200) AS label, left(nullif(meta::VARCHAR, '{{}}'), 300) AS meta
FROM sequences
WHERE run = $run AND seq IN (SELECT unnest($seqs::INTEGER[]))"""


def cards(session: Session, run: Row) -> Row:
    parameters = {"run": run["run"]}
    heads: dict[str, dict[str, list[Row]]] = defaultdict(lambda: {"metrics": [], "relations": [], "examples": []})
    for part, query in (("metrics", METRICS), ("relations", RELATIONS), ("examples", EXAMPLES)):
        for row in session.rows(query, parameters):
            heads[row.pop("name")][part].append(row)
    seqs = sorted({example["seq"] for card in heads.values() for example in card["examples"]})
    sequences = {row.pop("seq"): row for row in session.rows(SEQUENCES, parameters | {"seqs": seqs})}
    return {"run": run["run"], "heads": heads, "sequences": sequences, "problem": run["weights_problem"]}
