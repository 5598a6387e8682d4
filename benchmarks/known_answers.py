"""The heads that the papers report, found again. Exits 1 if a figure strays from the plain reference's."""

import sys

from common import WORK, data, table

import attnwh

# relation: the head and accuracy from plain transformers and NumPy on this file, then the paper's on its own.
THESIS = {  # Signorelli 2021, figure 5.2
    "det": ("7-5", 91.9, "7-5 88.1"),
    "obj": ("6-8", 63.4, "6-8 60.6"),
    "cop": ("7-5", 72.4, "7-5 77.3"),
    "case": ("7-5", 81.6, "7-5 70.3"),
    "cc": ("7-5", 59.1, "7-5 63.2"),
    "amod": ("7-10", 69.1, "7-10 61.0"),
    "compound": ("7-10", 63.9, "7-10 41.7"),
}
CLARK = {  # Clark et al. 2019, as far as Zhang's survey quotes them (table 1)
    "det": ("8-11", 94.0, "8-11 94.3"),
    "obj": ("8-10", 82.8, "not quoted"),
    "cop": ("7-6", 67.8, "not quoted"),
}
TOLERANCE = 0.3


def dependencies(warehouse):
    corpus = data("ud-english-ewt/en_ewt-ud-dev.conllu")
    for model, rule, expected in (("bert", "any", THESIS), ("bert-uncased", "word", CLARK)):
        warehouse.ingest(model, corpus=corpus, feed="words")
        query = "FROM best_dependency_heads WHERE run = ? AND rule = ?"
        found = {row["relation"]: row for row in warehouse.sql(query, [model, rule]).rows()}
        for relation, (head, accuracy, paper) in expected.items():
            row = found[relation]
            ours, score = f"{row['layer']}-{row['head']}", 100 * row["accuracy"]
            agrees = ours == head and abs(score - accuracy) <= TOLERANCE
            yield f"{model}, `{rule}`", relation, f"{ours} {score:.1f}", f"{head} {accuracy}", paper, agrees


def main():
    rows = list(dependencies(attnwh.open(WORK / "known.duckdb")))
    table(["model, rule", "question", "attnwh", "plain reference", "paper", "agrees"], rows)
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
