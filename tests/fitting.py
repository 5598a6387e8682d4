"""Made-up rows to fit scorers on."""

import random

WORDS = ["so", "it", "is", "of", "the", "and", "in", "to", "sea", "tide", "a", "at"]


def rows(count, seed=0):
    """Questions about three sentences, one of which is a `fact`. Every two rows are a document."""
    chance = random.Random(seed)

    def phrase(fewest, most):
        return " ".join(chance.choices(WORDS, k=chance.randint(fewest, most)))

    made = []
    for n in range(count):
        sentences = [f"{start} {phrase(2, 5)}." for start in ("The", "It", "A")]
        fact = chance.choice(sentences)
        made.append(
            {
                "id": f"q{n}",
                "doc": f"d{n // 2}",
                "label": chance.choice(["yes", "no"]),
                "context": " ".join(sentences),
                "question": phrase(2, 4),
                "reply": phrase(1, 3),
                "spans": [{"name": "fact", "text": fact}],
            }
        )
    return made


TEMPLATED = {"template": r"{context}\n{question}", "sentence_spans": "context", "annotator": "none"}
BETWEEN = {"metric": "attention", "src_span": "question", "dst_span": "context", "target": "label"}
CITING = {"metric": "attention", "src_span": "question", "dst_span": "sentence", "target_span": "fact"}
