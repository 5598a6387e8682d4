"""The standard views against the best query over `attention` for the same figure, and pruning, and memory."""

import shutil
import statistics

from common import WORK, data, median_seconds, seconds, table

import attnwh
from attnwh.queries.library import public_entries

WEIGHTS = "(FROM attention WHERE run = 'ewt')"
WORDS = "(FROM words WHERE run = 'ewt')"
LENGTHS = "(SELECT seq, length FROM sequences WHERE run = 'ewt')"
N = "(SELECT count(*) FROM sequences WHERE run = 'ewt')"
RECEIVED = f"(SELECT layer, head, seq, dst AS idx, sum(weight) AS received FROM {WEIGHTS} GROUP BY ALL)"
TOP = f"(SELECT layer, head, seq, src AS idx, arg_max(dst, weight) AS top FROM {WEIGHTS} GROUP BY ALL)"
HITS = f"""(SELECT layer, head, split_part(deprel, ':', 1) AS relation, avg((top = parent)::INT) AS accuracy
    FROM {TOP} JOIN {WORDS} USING (seq, idx) WHERE parent IS NOT NULL GROUP BY ALL)"""

# The figure from its view, and from the weights: there without errors, baselines or the other rules.
PAIRS = {
    "relative_position": (
        "SELECT layer, head, delta, attention FROM relative_position WHERE run = 'ewt'",
        f"""SELECT layer, head, delta, sum(weight / (length - abs(delta))) / any_value(longer)
        FROM (SELECT layer, head, seq, dst - src AS delta, weight FROM {WEIGHTS} WHERE abs(dst - src) <= 4)
        JOIN {LENGTHS} USING (seq)
        JOIN (SELECT range::INT AS delta, count(*) AS longer FROM range(-4, 5), {LENGTHS} WHERE length > abs(range)
            GROUP BY ALL) USING (delta) GROUP BY ALL""",
    ),
    "head_stats": (
        "SELECT layer, head, distance, entropy FROM head_stats WHERE run = 'ewt'",
        f"""SELECT layer, head, sum(weight * (dst - src) / length) / {N}, -sum(weight * log2(weight) / length) / {N}
        FROM {WEIGHTS} JOIN {LENGTHS} USING (seq) WHERE weight > 0 GROUP BY ALL""",
    ),
    "head_types": (
        "SELECT layer, head, sink FROM head_types WHERE run = 'ewt'",
        f"""SELECT layer, head, sum(weight / length) / {N} FROM {WEIGHTS}
        JOIN (SELECT seq, idx AS dst, length FROM {WORDS} JOIN {LENGTHS} USING (seq) WHERE special IS NOT NULL)
        USING (seq, dst) GROUP BY ALL""",
    ),
    "token_attention": (
        "SELECT layer, head, attention FROM token_attention WHERE run = 'ewt' AND form = ','",
        f"""SELECT layer, head, sum(weight / length) / (SELECT count(DISTINCT seq) FROM {WORDS} WHERE form = ',')
        FROM {WEIGHTS} JOIN (SELECT seq, idx AS dst, length FROM {WORDS} JOIN {LENGTHS} USING (seq) WHERE form = ',')
        USING (seq, dst) GROUP BY ALL""",
    ),
    "special_attention": (
        "SELECT layer, head, special, attention FROM special_attention WHERE run = 'ewt'",
        f"""SELECT layer, head, special, sum(weight / length) / {N} FROM {WEIGHTS}
        JOIN (SELECT seq, idx AS dst, special, length FROM {WORDS} JOIN {LENGTHS} USING (seq) WHERE special IS NOT NULL)
        USING (seq, dst) GROUP BY ALL""",
    ),
    "pos_attention": (
        "SELECT layer, head, upos, share FROM pos_attention WHERE run = 'ewt'",
        f"""SELECT layer, head, upos, sum(received / length) / {N}
        FROM {RECEIVED} JOIN {WORDS} USING (seq, idx) JOIN {LENGTHS} USING (seq) WHERE upos IS NOT NULL GROUP BY ALL""",
    ),
    "pos_probe": (
        "SELECT layer, head, upos, accuracy FROM pos_probe WHERE run = 'ewt' AND rule = 'any'",
        f"""SELECT layer, head, upos, sum(1 / (length - 2)) / any_value(having_it)
        FROM {TOP} AS t JOIN {LENGTHS} USING (seq) JOIN {WORDS} AS w ON w.seq = t.seq AND w.idx = top
        JOIN (SELECT upos, count(DISTINCT seq) AS having_it FROM {WORDS} GROUP BY ALL) USING (upos)
        WHERE t.idx BETWEEN 1 AND length - 2 GROUP BY ALL""",
    ),
    "dependency_probe": (
        """SELECT layer, head, relation, accuracy FROM dependency_probe
        WHERE run = 'ewt' AND rule = 'any' AND relation_level = 'universal'""",
        f"FROM {HITS}",
    ),
    "best_dependency_heads": (
        """SELECT relation, accuracy FROM best_dependency_heads
        WHERE run = 'ewt' AND rule = 'any' AND relation_level = 'universal'""",
        f"SELECT relation, max(accuracy) FROM {HITS} GROUP BY ALL",
    ),
}


def prepared():
    warehouse = attnwh.open(WORK / "ewt.duckdb")
    warehouse.ingest("bert", corpus=f"{data('ud-english-ewt')}/*.conllu", run="ewt")
    warehouse.ingest("bert", run="other")
    return warehouse


def main():
    warehouse = prepared()

    def timed(query, repeats=3):
        return median_seconds(lambda: warehouse.sql(query), repeats)

    def total(query):
        return warehouse.sql(query).pl()[:, -1].sum()

    for result in WORK.glob("ewt.duckdb.data/run=ewt/results/views.*"):
        shutil.rmtree(result)
    computed, keeping = (
        {name: timed(view) for name, (view, _) in PAIRS.items()},
        seconds(lambda: warehouse.analyze.views("ewt")),
    )
    rows = []
    for name, (view, raw) in PAIRS.items():
        assert abs(total(view) / total(raw) - 1) < 0.02, name  # rounding makes ties, so not exactly
        rows.append((name, timed(view, 5), timed(raw, 1)))
    ratios = [raw / view for _, view, raw in rows]
    lines = [
        (f"`{name}`", f"{view:.2f}", f"{raw:.1f}", f"{raw / view:.0f}", f"{computed[name]:.2f}")
        for name, view, raw in rows
    ]
    table(
        ["figure", "view, s", "from `attention`, s", "ratio", "view with no kept rows, s"],
        [*lines, ("median", "", "", f"{statistics.median(ratios):.0f}", "")],
    )

    edges = "SELECT sum(weight), max(src_form), max(dst_form) FROM edges WHERE run = 'ewt'"
    one, scan = timed(f"{edges} AND layer = 8 AND head = 10 AND seq = 2500"), timed(edges, 1)
    plan = warehouse.sql("EXPLAIN ANALYZE SELECT sum(weight) FROM attention WHERE run = 'other'").rows()[0][
        "explain_value"
    ]
    read = plan.split("Total Files Read:")[1].split()[0]
    own = len(list(WORK.glob("ewt.duckdb.data/run=other/attention/*/*.parquet")))
    warehouse.sql("SET memory_limit = '2GB'")
    views = [name for name, entry in public_entries().items() if entry.kind == "view"]
    held = {name: seconds(lambda name=name: warehouse.sql(f"SELECT max(hash(t)) FROM {name} AS t")) for name in views}
    slowest = sorted(held, key=held.get)[-3:]
    table(
        ["check", "result"],
        [
            ("keeping the rows, as the ingest did", f"{keeping:.1f} s"),
            ("one head on one sequence from `edges`", f"{one:.3f} s, 1/{scan / one:.0f} of a scan ({scan:.1f} s)"),
            ("files read under a filter on `run`", f"{read}; the run has {own}"),
            (
                f"all {len(views)} views, unfiltered, in 2 GB",
                "slowest: " + ", ".join(f"`{n}` {held[n]:.1f} s" for n in slowest),
            ),
        ],
    )


if __name__ == "__main__":
    main()
