"""What a command costs before it has any work, beside the least that a script for the same would."""

import os
import statistics
import subprocess
import sys
import tempfile

from common import WORK, as_conllu, seconds, table, windows

from attnwh.models.settings import ALIASES
from attnwh.support import files

CATALOG, ATTNWH = WORK / "startup.duckdb", [sys.executable, "-m", "attnwh"]
LOAD = (
    "import torch, transformers as t; "
    f"[auto.from_pretrained('{ALIASES['bert']}') for auto in (t.AutoTokenizer, t.AutoModel)]"
)
ASK = f"import duckdb; print(duckdb.connect(r'{CATALOG}', read_only=True).sql('SELECT 1').fetchall())"
TUNED = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); "  # as attnwh/__main__.py is
COMPILING = """
import sys, attnwh
from numba.core import event
with event.install_timer("numba:compile", print):
    attnwh.open(sys.argv[1]).ingest("bert", corpus=sys.argv[2], replace=True)
"""


def took(*command):
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def compared(ours, script, turns, before=lambda: None):
    """The medians of alternating turns: ours, the script, and the script with our collector's settings."""
    times = []
    for _ in range(turns):
        before()
        times.append(
            [took(*ATTNWH, *ours, "--db", CATALOG), *(took(sys.executable, "-c", s + script) for s in ("", TUNED))]
        )
    own, plain, tuned = map(statistics.median, zip(*times, strict=True))
    return [f"{figure:.2f}" for figure in (own, plain, own / plain, tuned, own / tuned)]


def compiling(sequences):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", COMPILING, CATALOG, as_conllu(windows(count=sequences), "startup")]
        return f"{float(subprocess.check_output(command, env=os.environ | {'NUMBA_CACHE_DIR': cache}) or 0):.1f}"


def main():
    ingest = ["ingest", "--model", "bert", "--replace", "--corpus", as_conllu(windows(12, 1), "sentence")]

    def forget():
        for path in WORK.glob(f"{CATALOG.name}*"):
            files.remove(path)

    rows = [
        ["one sentence, into a new warehouse", *compared(ingest, LOAD, 5, forget)],
        ["one sentence, into one that exists", *compared(ingest, LOAD, 5)],
        ['`attnwh sql "SELECT 1"`', *compared(["sql", "SELECT 1"], ASK, 21)],
    ]
    table(["command", "attnwh, s", "script, s", "ratio", "tuned script, s", "ratio"], rows)
    table(["a first ingest of", "compiling, s"], [[f"{n} sequences", compiling(n)] for n in (40, 60)])


if __name__ == "__main__":
    main()
