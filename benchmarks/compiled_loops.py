"""Whether the compiled loops pay: an ingest with them, and with the torch path in their place."""

import math

from common import WORK, as_conllu, median_seconds, table, windows

import attnwh
from attnwh.ingest.extract.summaries import measures

CASES = {
    "BERT, 40 sequences of 67 words": ("bert", windows(67, 40)),
    "SmolLM2-135M, 1,000 words": ("HuggingFaceTB/SmolLM2-135M-Instruct", windows(1000, 1)),
}


def main():
    warehouse, rows = attnwh.open(WORK / "kernels.duckdb"), []
    for name, (model, sequences) in CASES.items():
        options = {"corpus": as_conllu(sequences, "kernels"), "no_attention": True, "replace": True, "device": "cpu"}
        warehouse.ingest(model, run="r", layers="1", **options)  # loads the model
        times = []
        for measures.FEWEST_COMPILED in (math.inf, 0):
            times.append(
                median_seconds(lambda model=model, options=options: warehouse.ingest(model, run="r", **options))
            )
        rows.append([name, *(f"{figure:.2f}" for figure in (*times, times[0] / times[1]))])
    table(["`--no-attention`", "torch, s", "compiled, s", "ratio"], rows)


if __name__ == "__main__":
    main()
