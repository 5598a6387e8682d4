"""The runs of the `varied` warehouse, for the tests of the explorer."""

import numpy as np

SCRIPTS = [
    "我 爱 北京 🍎 Ågjy",
    "قال محمد إن John Smith يسكن في بيت كبير",
    "John قال إن البيت كبير",
]
QUIZ = [
    {
        "text": "so it is" + " so" * (n % 5) + (" the  sea\nof 30" if n % 20 == 7 else " of"),
        "answer": "a",
        "foil": "of",
        "topic": "tides" if n % 3 else "waves",
        "source": {"page": 10**17 + n, "tags": ["old", f"t{n % 2}"]},
    }
    for n in range(60)
]


def long_text(words, seed=0):
    return " ".join(np.random.default_rng(seed).choice(["the", "sea", "is", "a", "of"], words))


def ingest(warehouse, tiny, translator):
    plain, llama = {"annotator": "none"}, tiny("llama", max_position_embeddings=4096)
    for run, model in (("quiz", tiny("gpt2")), ("quiz2", tiny("gpt2", seed=1))):
        warehouse.ingest(model, corpus=QUIZ, answer_column="answer", foil_column="foil", run=run, **plain)
    questions = [{"text": "so it is", "gold": "sea"}, {"text": "it is the", "gold": "a"}]
    warehouse.ingest(llama, corpus=questions, generate=6, gold_column="gold", run="written", **plain)
    warehouse.ingest(llama, corpus=SCRIPTS, run="scripts", **plain)
    warehouse.ingest(tiny("bert", max_position_embeddings=512), corpus=[long_text(300)], run="large", **plain)
    rows = [{"context": f"{long_text(1000)} needle {long_text(1000, 1)}", "question": "is it so"}]
    warehouse.ingest(llama, corpus=rows, template="{context} {question}", from_last=6, run="few_rows", **plain)
    pairs = [{"text": "the tide comes in", "target": "la marée monte"}]
    warehouse.ingest(translator("t5"), corpus=pairs, pair_column="target", stack="cross", run="cross", **plain)
