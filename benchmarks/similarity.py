"""All-pairs JSD against NumPy broadcasting, and the analysis's memory at ten times the corpus."""

import sys
from itertools import islice

import numpy as np
import torch
from common import WORK, as_conllu, in_own_process, seconds, table, windows

import attnwh
from attnwh.analysis.heads import divergence
from attnwh.analysis.runs import weights

SEQUENCES = 8


def broadcast(a):
    """One head against all the others at a time, as Clark et al.'s code does. a is [head, src, dst]."""

    def entropy(p):
        return -(p * np.log2(np.maximum(p, 1e-30))).sum(-1)

    own = entropy(a)
    return np.stack([(entropy((head + a) / 2) - (mine + own) / 2).mean(-1) for head, mine in zip(a, own, strict=True)])


def main():
    warehouse, corpus = attnwh.open(WORK / "similarity.duckdb"), as_conllu(windows(), "benchmark")
    for count in (30, 300):
        warehouse.ingest("bert", corpus=corpus, run=f"n{count}", limit=count)
    run = warehouse._folder.run("n30")
    found = list(islice(weights.cells(run, weights.whole_heads(warehouse._session, run.name)), SEQUENCES))

    def kernel():
        return [divergence.all_pairs(cells, n, torch.device("cpu")) for _, n, cells in found]

    def numpy():
        return [broadcast(weights.square(cells, n)) for _, n, cells in found]

    error = np.abs(np.subtract(kernel(), numpy())).max()
    ours, theirs = seconds(kernel) / SEQUENCES, seconds(numpy) / SEQUENCES
    command = [sys.executable, "-m", "attnwh", "analyze", "similarity", "--db", warehouse.path, "--run"]
    (_, small), (whole, large) = (in_own_process([*command, run]) for run in ("n30", "n300"))
    table(
        [
            "kernel, ms a sequence",
            "NumPy, ms",
            "ratio",
            "largest difference",
            "the command, 300 sequences",
            "peak memory, 30 and 300",
        ],
        [
            [
                f"{ours * 1e3:.1f}",
                f"{theirs * 1e3:.0f}",
                f"{theirs / ours:.0f}",
                f"{error:.0e}",
                f"{whole:.1f} s",
                f"{small / 1e9:.2f} and {large / 1e9:.2f} GB",
            ]
        ],
    )


if __name__ == "__main__":
    main()
