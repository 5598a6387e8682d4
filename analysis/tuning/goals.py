"""What a model is trained to give."""

import re
from collections import Counter
from typing import Any

from attnwh.analysis.tuning.examples import Example, Examples
from attnwh.schema.errors import AttnwhError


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
