"""The heads that the papers report, found again. Exits 1 if a figure strays from the plain reference's."""

import random
import sys

from common import WORK, as_conllu, data, table, windows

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


def first(warehouse, run, view, column, where="true", count=1):
    query = f"SELECT layer || '-' || head AS name, {column} AS x FROM {view} WHERE run = ? AND {where} ORDER BY x DESC"
    top = warehouse.sql(query, [run]).rows()[:count]
    return {row["name"] for row in top}, ", ".join(f"{row['name']} {100 * row['x']:.1f}" for row in top)


def patterns(warehouse):
    warehouse.ingest("bert", corpus=as_conllu(windows(), "benchmark"), run="windows", no_attention=True)
    words = sorted(
        {word for window in windows() for word in window if word.isascii() and word.isalpha() and word.islower()}
    )
    chance = random.Random(0)
    repeated = as_conllu([chance.sample(words, 25) * 2 for _ in range(10)], "repeated")
    warehouse.ingest("gpt2", corpus=repeated)
    for model, question, heads, paper, *query in (
        ("bert", "next word", {"3-4"}, "3-4 84.6", "windows", "head_types", "next"),
        ("bert", "[SEP]", {"8-10"}, "8-10 92.0", "windows", "special_attention", "attention", "special = 'sep'"),
        ("bert", "[CLS]", {"2-3"}, "2-3 63.1", "windows", "special_attention", "attention", "special = 'cls'"),
        ("gpt2", "previous word", {"5-12"}, "", "gpt2", "head_types", "previous"),
        ("gpt2", "induction", {"7-10", "6-6"}, "", "gpt2", "head_types", "induction"),
    ):
        found, text = first(warehouse, *query, count=len(heads))
        yield model, question, text, ", ".join(sorted(heads)), paper, found == heads


def main():
    warehouse = attnwh.open(WORK / "known.duckdb")
    rows = [*dependencies(warehouse), *patterns(warehouse)]
    table(["model, rule", "question", "attnwh", "plain reference", "paper", "agrees"], rows)
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
