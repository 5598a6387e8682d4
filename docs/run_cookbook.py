"""Carry out the tutorial and the cookbook with real models and data, and write the results and figures into the pages.

Name some pages to run only those. ATTNWH_DATA is the folder of the corpora, as for the benchmarks.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import examples

DOCS = Path(__file__).resolve().parent
DATA = Path(os.environ.get("ATTNWH_DATA", DOCS.parents[1] / "shared" / "data"))


def attnwh(arguments, piped=""):
    command = [sys.executable, "-m", "attnwh", *arguments]
    return subprocess.run(command, input=piped, stdout=subprocess.PIPE, text=True, check=True).stdout


def carried_out(page):
    """What each of the page's `text` blocks should hold."""
    for language, code in examples.blocks(page):
        if language == "sh":
            print(*(attnwh(*command) for command in examples.commands(code) if command[0] != ["ui"]), sep="")
        elif language == "sql" and not examples.saved(code):
            printed = attnwh(["sql", code])
        elif language == "python":
            printed = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout
        elif language == "text":
            yield printed


PAGES = {page.stem: page for page in [DOCS / "tutorial.md", *sorted(DOCS.glob("cookbook/*.md"))]}
for page in map(PAGES.__getitem__, sys.argv[1:] or PAGES):
    (work := DOCS.parent / "build" / "cookbook" / page.stem).mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    for path in [*DATA.iterdir(), DOCS.parent / "warehouse.duckdb.sample"]:
        if not Path(path.name).exists():
            Path(path.name).symlink_to(path)
    results = list(carried_out(page))

    def filled(block, results=results):
        return f"```text\n{results.pop(0)}```" if block[1] == "text" else block[0]

    page.write_text(examples.BLOCK.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")
    for figure in work.glob("*.png"):
        shutil.copy(figure, DOCS / "images")
