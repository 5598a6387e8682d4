"""What a model is trained to give."""

import re
from collections import Counter
from typing import Any

from attnwh.analysis.tuning.examples import Example, Examples
from attnwh.ingest.extract import answers
from attnwh.support.errors import AttnwhError


class Classification:
    task = "classification"

    def __init__(self, data: Examples) -> None:
        counts = Counter(str(example.record.label) for example in data.train)
        if len(counts) < 2:
            raise AttnwhError(f"Every training sequence has the label {min(counts)!r}. Give a corpus with two or more.")
        labels = counts.keys() | {str(example.record.label) for example in data.validation}
        names = sorted(labels, key=int) if all(re.fullmatch("-?[0-9]+", label) for label in labels) else sorted(labels)
        self.ids = {name: id for id, name in enumerate(names)}
        self.config: dict[str, Any] = {"id2label": dict(enumerate(names)), "label2id": self.ids}
        self.config["problem_type"] = "single_label_classification"
        commonest = counts.most_common(1)[0][0]
        self.baseline = sum(example.record.label == commonest for example in data.validation) / len(data.validation)

    def targets(self, example: Example, place: slice) -> dict[str, int]:
        """`place` is where the example's tokens are in its padded row."""
        return {"labels": self.ids[str(example.record.label)]}

    def is_right(self, example: Example, place: slice, output: Any, row: int) -> bool:
        return int(output.logits[row].argmax()) == self.targets(example, place)["labels"]


class Extraction:
    """The first and last token of an answer. It is right by exact match."""

    task = "qa"

    def __init__(self, data: Examples) -> None:
        self.config: dict[str, Any] = {"id2label": {0: "LABEL_0", 1: "LABEL_1"}}
        commonest = Counter(answers.given(example.record)[0] for example in data.train).most_common(1)[0][0]
        self.baseline = sum(answers.score(commonest, answers.given(e.record))[0] for e in data.validation) / len(
            data.validation
        )

    def targets(self, example: Example, place: slice) -> dict[str, int]:
        first, last = answers.right_span(example.record, example.context) or (0, 0)
        return {"start_positions": place.start + first, "end_positions": place.start + last}

    def is_right(self, example: Example, place: slice, output: Any, row: int) -> bool:
        span = answers.best_span(output.start_logits[row, place], output.end_logits[row, place], example.context)
        answer = example.record.text[slice(*answers.covered(example.context, *span))]
        return answers.score(answer, answers.given(example.record))[0]


Goal = Classification | Extraction
