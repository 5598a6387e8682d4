"""Build warehouse.duckdb.sample: two encoders on a few demo sentences, a circuit, a translation and two pictures."""

import os
import sys
from pathlib import Path

from PIL import Image, ImageDraw

import attnwh
from attnwh.ingest.corpus.reading import DEMO

DOCUMENTS, SENTENCES = 4, 2
FAR = "SELECT layer, head, seq, sum(if(abs(delta) > 5, weight, 0)) / sum(weight) AS far FROM edges GROUP BY ALL"
PAIRS = {  # with their links, which are model-labelled
    "The sea is cold . ||| Das Meer ist kalt .": "0-0 1-1 2-2 3-3 4-4",
    "We have seen the birds . ||| Wir haben die Vögel gesehen .": "0-0 1-1 2-4 3-2 4-3 5-5",
    "Today she reads a book . ||| Heute liest sie ein Buch .": "0-0 1-2 2-1 3-3 4-4 5-5",
    "I know that he needs water . ||| Ich weiß , dass er Wasser braucht .": "0-0 1-1 2p2 2-3 3-4 4-6 5-5 6-7",
}
DISCS = {"red": [20, 30, 110, 120], "blue": [110, 100, 210, 200]}  # a drawing of each, with its box
LIMIT = 5_000_000  # bytes
work, sample = (Path(argument).resolve() for argument in sys.argv[1:])
work.mkdir(parents=True)
os.chdir(work)

documents = DEMO.read_text(encoding="utf-8").split("# newdoc")[1 : DOCUMENTS + 1]
openings = ["# newdoc" + "\n\n".join(document.split("\n\n")[:SENTENCES]) + "\n\n" for document in documents]
Path("demo-openings.conllu").write_text("".join(openings), encoding="utf-8")
Path("spans.csv").write_text("seq,name,start,end\n0,opening,0,9\n0,middle,10,20\n")
Path("pairs.txt").write_text("".join(f"{pair}\n" for pair in PAIRS), encoding="utf-8")
Path("pairs.links").write_text("".join(f"{links}\n" for links in PAIRS.values()))
drawings = []
for colour, box in DISCS.items():
    drawing = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(drawing).ellipse(box, colour)
    drawing.save(f"{colour}.png")
    drawings.append({"image": f"{colour}.png", "spans": [{"name": "object", "label": "disc", "box": box}]})
with attnwh.open() as warehouse:
    warehouse.ingest("bert", corpus="demo-openings.conllu")
    warehouse.annotate("bert", "spans.csv")
    warehouse.analyze.variability("bert")
    warehouse.ingest("distilbert", like="bert", no_attention=True, measure=FAR)
    prompts = {"corpus": "builtin:ioi", "limit": 6, "answer_column": "answer", "foil_column": "foil"}
    warehouse.ingest("gpt2", run="clean", from_span="end", no_attention=True, **prompts)
    warehouse.ingest(like="clean", run="corrupt", text_column="corrupt", heads="1-1")
    warehouse.patch("clean", "corrupt")
    warehouse.ablate("clean", method="mean")
    warehouse.circuit("clean", "corrupt", receivers="logits", confirm=5, sizes="4,16")
    warehouse.analyze.direct("clean", top_tokens=1)
    warehouse.ingest("t5", corpus="pairs.txt", stack="cross", prefix="translate English to German:", annotator="none")
    warehouse.annotate("t5-cross", links="pairs.links")
    warehouse.ingest("facebook/dinov2-small", corpus=drawings, run="dinov2", no_attention=True, no_focus=True)
    warehouse.export(sample, format="duckdb", replace=True)
print(f"{sample.name}: {sample.stat().st_size:,} bytes")
if sample.stat().st_size > LIMIT:
    sys.exit(f"That is over {LIMIT:,}. Take fewer sentences.")
