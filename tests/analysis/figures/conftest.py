import pytest
from helpers import add_pairs
from transformers import AutoModelForMaskedLM

import attnwh


@pytest.fixture(scope="session")
def analysed(tmp_path_factory, tiny):
    """A warehouse that tests only read, with a run of each kind and nearly every analysis."""
    with attnwh.open(tmp_path_factory.mktemp("figures") / "warehouse.duckdb") as warehouse:
        for run, model in (("bert", tiny("bert", AutoModelForMaskedLM)), ("tuned", tiny("bert", seed=1))):
            warehouse.ingest(model, limit=80, run=run)
            warehouse.analyze.variability(run)
        warehouse.ingest(tiny("bert", AutoModelForMaskedLM), limit=80, run="effective", kind="effective")
        (measure := warehouse.path.with_name("m.sql")).write_text(
            "SELECT layer, head, seq, max(weight) AS peak FROM attention GROUP BY ALL"
        )
        warehouse.ingest(tiny("gpt2"), limit=10, run="bare", no_attention=True, measure=measure)
        story = warehouse.path.with_name("story.txt")
        story.write_text("1 The sea is cold.\n2 The tide is low.\n3 What is cold?\tsea\t1\n")
        warehouse.ingest(tiny("bert"), corpus=story, annotator="none", run="story")
        passages = ["so so it", "it is so", "so it is", "is is"]
        rows = [
            {"passages": passages[n % 2 :][:3], "question": "is it so " * (n + 1), "label": n % 3} for n in range(4)
        ]
        warehouse.ingest(tiny("gpt2"), corpus=rows, template="{passages} {question}", annotator="none", run="ranked")
        rows = [{"text": "so it is", "corrupt": "so is it", "answer": "a", "foil": "of"}] * 2
        warehouse.ingest(
            tiny("gpt2"), corpus=rows, answer_column="answer", foil_column="foil", annotator="none", run="clean"
        )
        warehouse.ingest(like="clean", corpus=rows, text_column="corrupt", run="corrupt")
        add_pairs(warehouse, tiny)
        warehouse.patch("clean", "corrupt")
        warehouse.ablate("clean")
        warehouse.analyze.direct("clean")
        warehouse.analyze.layers("story")
        warehouse.analyze.change("tuned", "bert")
        for analysis in ("similarity", "parse"):
            getattr(warehouse.analyze, analysis)("bert")
        for analysis in (warehouse.analyze.saliency, warehouse.analyze.layers, warehouse.ablate, warehouse.prune):
            analysis("bert", limit=40)
        yield warehouse
