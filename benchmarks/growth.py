"""Ingest's time and peak memory on the benchmark corpus, and on ten times as much."""

import sys

from common import WORK, as_conllu, in_own_process, table, windows

import attnwh

LAYERS = "1-3"  # layers are pooled and written a few at a time, so more of them only add time


def main():
    warehouse, found = attnwh.open(WORK / "growth.duckdb"), []
    for count in (300, 3000):
        corpus = as_conllu(windows(count=count), "growth")
        script = (
            "import attnwh, sys; w = attnwh.open(sys.argv[1]); "
            f"done = w.ingest('bert', corpus=sys.argv[2], layers='{LAYERS}', replace=True); "
            "w.sql('CREATE OR REPLACE TABLE took AS SELECT ? AS seconds', [done.seconds])"
        )
        _, memory = in_own_process([sys.executable, "-c", script, warehouse.path, corpus])
        with warehouse:
            found.append((warehouse.sql("FROM took").rows()[0]["seconds"], memory / 1e9))
    (small, large) = found
    rows = [[count, f"{took:.1f}", f"{memory:.2f}"] for count, (took, memory) in zip((300, 3000), found, strict=True)]
    table(
        ["sequences", "ingest, s", "peak memory, GB"],
        [*rows, ["ratio", *(f"{b / a:.2f}" for a, b in zip(small, large, strict=True))]],
    )


if __name__ == "__main__":
    main()
