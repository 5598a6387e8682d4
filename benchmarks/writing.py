"""Packing and writing alone, which is what remains where the forward pass is quick: now, and in release 1.0.

Each release ingests most of the benchmark corpus in a process of its own, with a clock on the functions that round the
weights, put them aside, and write a shard's layers.
"""

import inspect
import os
import pkgutil
import statistics
import subprocess
import sys
import time
from unittest.mock import patch

from common import WORK, as_conllu, release_1, table, windows

SEQUENCES, LAYERS, REPEATS = 290, "1-6", 3  # one shard, which is written when the model is done
CLOCKED = {
    "1.0": ["cells:pack", "spool:Spool.put", "shard:_Extractor.write"],
    "now": ["extract.stored_weights:pack", "extract.spool:Spool.put", "extract.extractor:Extractor.write"],
}


def packing_seconds(release):
    import attnwh

    spent = []

    def clocked(function):
        def call(*arguments):
            started, result = time.perf_counter(), function(*arguments)
            result = list(result) if inspect.isgenerator(result) else result
            spent.append(time.perf_counter() - started)
            return result

        return call

    for name in (f"attnwh.ingest.{name}" for name in CLOCKED[release]):
        patch(name.replace(":", "."), clocked(pkgutil.resolve_name(name))).start()
    warehouse = attnwh.open(WORK / f"writing-{release}.duckdb")
    warehouse.ingest("bert", corpus=as_conllu(windows(count=SEQUENCES), "writing"), layers=LAYERS, replace=True)
    return sum(spent)


def main():
    cores = sorted(os.sched_getaffinity(0))
    counts = [2**n for n in range(len(cores).bit_length())]
    paths, found = {"1.0": {"PYTHONPATH": str(release_1())}, "now": {}}, {}
    for _ in range(REPEATS):
        for threads in counts:
            os.sched_setaffinity(0, cores[:threads])
            for release, path in paths.items():
                own = os.environ | path | {"OMP_NUM_THREADS": str(threads)}
                printed = subprocess.check_output([sys.executable, __file__, release], env=own)
                found.setdefault((release, threads), []).append(float(printed))
    took = {key: statistics.median(times) for key, times in found.items()}
    rows = [
        (took["1.0", n], took["now", n], took["now", n] / took["1.0", n], took["now", 1] / took["now", n])
        for n in counts
    ]
    table(
        ["cores", "1.0, s", "now, s", "ratio", "speed over one core"],
        [[n, *(f"{figure:.2f}" for figure in row)] for n, row in zip(counts, rows, strict=True)],
    )


if __name__ == "__main__":
    print(packing_seconds(sys.argv[1])) if sys.argv[1:] else main()
