"""One treebank run's best heads, alone and among 100 runs."""

import os
import shutil

from common import WORK, median_seconds, table
from views import PAIRS, prepared

import attnwh


def main():
    source, folder = f"{prepared().path}.data", WORK / "many.duckdb.data"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder, copy_function=os.link, ignore=shutil.ignore_patterns("run=other", ".*"))
    warehouse = attnwh.open(WORK / "many.duckdb")

    def timed():
        return median_seconds(lambda: warehouse.sql(PAIRS["best_dependency_heads"][0]), 5)

    alone = timed()
    for number in range(99):  # links to the same treebank run, under other names
        shutil.copytree(folder / "run=ewt", folder / f"run=copy{number}", copy_function=os.link)
    among = timed()
    table(["alone, s", "among 100 runs, s", "ratio"], [[f"{alone:.2f}", f"{among:.2f}", f"{among / alone:.2f}"]])


if __name__ == "__main__":
    main()
