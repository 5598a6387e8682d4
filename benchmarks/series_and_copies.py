"""The time and memory of `analyze match`, `copy`, `rename` and a series, each at two sizes."""

import shutil
import sys

import transformers
from common import WORK, as_conllu, in_own_process, table, windows

import attnwh
from attnwh.models.settings import ALIASES

HOME = WORK / "series-and-copies"


def measured(*arguments):
    seconds, peak = in_own_process([sys.executable, "-m", "attnwh", *arguments, "--db", HOME / "warehouse.duckdb"])
    return f"{seconds:.1f} s, {peak / 1e9:.2f} GB"


def checkpoints(count):
    """Return a glob of so many checkpoints."""
    for step in range(count):
        folder = HOME / f"series{count}" / f"checkpoint-{step}"
        folder.mkdir(parents=True)
        for file in (HOME / "model").iterdir():
            (folder / file.name).hardlink_to(file)
    return HOME / f"series{count}" / "checkpoint-*"


def main():
    shutil.rmtree(HOME, ignore_errors=True)
    corpus = as_conllu(windows(), "benchmark")
    for kind in (transformers.AutoModel, transformers.AutoTokenizer):
        kind.from_pretrained(ALIASES["distilbert"]).save_pretrained(HOME / "model")
    with attnwh.open(HOME / "warehouse.duckdb") as warehouse:
        for count in (30, 300):
            for model in ("bert-uncased", "distilbert"):
                warehouse.ingest(model, corpus=corpus, run=f"{model}{count}", limit=count)
        warehouse.analyze.match("distilbert30", "bert-uncased30")  # which compiles the kernel

    commands = {
        "`analyze match`": lambda n: ["analyze", "match", "--run", f"distilbert{n}", "--base-run", f"bert-uncased{n}"],
        "`copy`": lambda n: ["copy", "--run", f"distilbert{n}", "--to", HOME / f"copy{n}.duckdb"],
        "`rename` of the base run": lambda n: ["rename", f"bert-uncased{n}", f"renamed{n}"],
    }
    rows = [[name, *(measured(*command(count)) for count in (30, 300))] for name, command in commands.items()]
    series = [measured("ingest", "--model", checkpoints(n), "--corpus", corpus, "--limit", "30") for n in (2, 20)]
    table(["command", "small", "ten times as large"], [*rows, ["`ingest` of 2 and 20 checkpoints", *series]])


if __name__ == "__main__":
    main()
