"""Build warehouse.duckdb.sample: two models over the first sentences of five demo documents."""

import os
import sys
from pathlib import Path

import attnwh
from attnwh.ingest.corpus.reading import DEMO

DOCUMENTS, SENTENCES = 5, 2
LIMIT = 5_000_000  # bytes
work, sample = (Path(argument).resolve() for argument in sys.argv[1:])
work.mkdir(parents=True)
os.chdir(work)

documents = DEMO.read_text(encoding="utf-8").split("# newdoc")[1 : DOCUMENTS + 1]
openings = ["# newdoc" + "\n\n".join(document.split("\n\n")[:SENTENCES]) + "\n\n" for document in documents]
Path("demo-openings.conllu").write_text("".join(openings), encoding="utf-8")
with attnwh.open() as warehouse:
    for model in ("bert", "distilbert"):
        warehouse.ingest(model, corpus="demo-openings.conllu")
        Path("spans.csv").write_text("seq,name,start,end\n0,opening,0,9\n0,middle,10,20\n")
        warehouse.annotate(model, "spans.csv")
        warehouse.analyze.variability(model)
    warehouse.export(sample, format="duckdb", replace=True)
print(f"{sample.name}: {sample.stat().st_size:,} bytes")
if sample.stat().st_size > LIMIT:
    sys.exit(f"That is over {LIMIT:,}. Take fewer sentences.")
