"""Add a release's names and a warehouse with rows in every table to released/. Run it once, for a new release.

Usage: python tests/make_release.py SCRATCH. The warehouse records that folder, so give a neutral one.
"""

import json
import os
import runpy
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import seq2seq
import tiny
import transformers
from helpers import ROOT, add_pairs, attach_spans

import attnwh
from attnwh.queries.library import public_entries
from attnwh.schema.folder import FORMAT

SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2}
STORY = "".join(f"1 The sea is {word}.\n2 The tide is low.\n3 What is {word}?\tsea\t1\n" for word in "abcde")
COREF = "1\tThey\t_\tPRON\t_\t_\t0\troot\t_\tEntity=(1-a)\n\n" * 2
PEAK = "SELECT layer, head, seq, max(weight) AS peak FROM attention GROUP BY ALL"
release = SimpleNamespace(**runpy.run_path(str(ROOT / "tests" / "project" / "test_release.py")))


def fill(warehouse):
    bert = tiny.save("bert", Path("bert").resolve(), transformers.AutoModelForMaskedLM, **SMALL)
    warehouse.ingest(bert, limit=8, doc_column="none", measure=PEAK)
    warehouse.ingest(run="bert", append=True, limit=10)
    warehouse.ingest(like="bert", corpus=None, limit=10, random_init=True, run="random")
    warehouse.ingest(bert, limit=1, kind="effective")
    warehouse.ingest(bert, limit=4, max_words=12, top_k=2, from_last=3, run="few")
    attach_spans(warehouse, "bert")
    for analysis in ("views", "variability", "similarity", "parse", "saliency"):
        getattr(warehouse.analyze, analysis)("bert")
    warehouse.analyze.change("random", "bert")
    warehouse.prune("bert")
    add_pairs(warehouse, lambda family: bert)
    for run, name, text, options in (("story", "s.txt", STORY, {}), ("coref", "c.conllu", COREF, {"window": 9})):
        Path(name).write_text(text)
        warehouse.ingest(bert, corpus=name, annotator="none", run=run, **options)
    warehouse.analyze.layers("story")
    warehouse.analyze.edge_probe("story", task="supporting-facts")
    warehouse.analyze.coref("coref")
    rows = [
        {"text": "so it is", "other": other, "answer": "a", "foil": "of"} for other in ("so is it", "it is so", "so")
    ]
    gpt2, answers = tiny.save("gpt2", Path("gpt2").resolve(), None), {"answer_column": "answer", "foil_column": "foil"}
    warehouse.ingest(gpt2, corpus=rows, text_column="text", annotator="none", run="clean", **answers)
    warehouse.ingest(like="clean", corpus=rows, text_column="other", run="corrupt")
    warehouse.patch("clean", "corrupt")
    warehouse.ablate("clean")
    warehouse.analyze.direct("clean")
    pairs = [{"text": "so it is", "text_pair": "is it so"}]
    warehouse.ingest(seq2seq.save("t5", Path("t5").resolve()), corpus=pairs, annotator="none", stack="cross")


def main(scratch):
    scratch.mkdir()
    os.chdir(scratch)
    with attnwh.open() as warehouse:
        fill(warehouse)
        totals = release.answers(warehouse, [name for name, entry in public_entries().items() if entry.kind != "macro"])
    if empty := [name for name, found in totals.items() if not found["rows"]]:
        sys.exit(f"Give these some rows too: {', '.join(empty)}.")
    version, stem = attnwh.__version__.rpartition(".")[0], release.RELEASED / f"format-{FORMAT}"
    with (release.RELEASED / f"names-{version}.txt").open("x", encoding="utf-8") as names:
        names.writelines(f"{name}\n" for name in sorted(release.public_names()))
    with stem.with_suffix(".json").open("x") as file:
        file.write("{\n" + ",\n".join(f'"{name}": {json.dumps(own)}' for name, own in totals.items()) + "\n}\n")
    with tarfile.open(stem.with_suffix(".tar.xz"), "x:xz") as archive:
        for name in ("warehouse.duckdb", "warehouse.duckdb.data"):
            archive.add(name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
