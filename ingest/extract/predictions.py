"""What a model's output head adds to a run, from the same forward pass as its attention."""

import math
from typing import Any

import numpy as np
import torch

from attnwh.ingest.corpus.records import PREDICTED_ANSWER, Span
from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.extract import answers
from attnwh.ingest.extract.labels import names_of
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.plan import chosen_heads
from attnwh.schema.part import Part
from attnwh.schema.tables import PREDICTIONS


class Outputs:
    """For a model without an output head: nothing, so the pass may stop after the last attention it needs."""

    whole_model = False

    def __init__(self, encoded: dict[int, Encoded]) -> None:
        self.encoded = encoded
        self.predictions: dict[int, dict[str, Any]] = {}

    def receive(self, batch: Batch, output: Any) -> None:
        pass

    def write(self, part: Part) -> None:
        part.write_rows(PREDICTIONS, (row for _, row in sorted(self.predictions.items())))


class Surprisal(Outputs):
    """A word's surprisal is its tokens' in bits, each taken by the word's share of it."""

    whole_model = True

    def receive(self, batch: Batch, output: Any) -> None:
        for logits, ids, seq, place in zip(
            output.logits, batch.inputs["input_ids"], batch.seqs, batch.places, strict=True
        ):
            nats = torch.nn.functional.cross_entropy(logits[place][:-1].float(), ids[place][1:], reduction="none")
            bits = np.concatenate([[np.nan], nats.cpu().numpy() / math.log(2)])  # nothing predicts the first token
            cells = self.encoded[seq].alignment
            share = cells.overlap / np.bincount(cells.token, cells.overlap)[cells.token]
            by_position = np.bincount(cells.position, share * bits[cells.token])
            for row in self.encoded[seq].words:
                if row["idx"] is not None and not np.isnan(by_position[row["idx"]]):
                    row["surprisal"] = by_position[row["idx"]]


class Classes(Outputs):
    whole_model = True

    def __init__(self, encoded: dict[int, Encoded], names: list[str], labels: dict[str, int]) -> None:
        super().__init__(encoded)
        self.names, self.labels = names, labels

    def receive(self, batch: Batch, output: Any) -> None:
        for seq, logs in zip(batch.seqs, output.logits.float().log_softmax(-1).tolist(), strict=True):
            best = int(np.argmax(logs))
            row = {"seq": seq, "predicted": self.names[best], "probability": math.exp(logs[best])}
            if (right := self.labels.get(self.encoded[seq].record.label or "")) is not None:
                row |= {"expected": self.names[right], "correct": best == right, "loss": -logs[right]}
            self.predictions[seq] = row


class Answers(Outputs):
    """For a pair, the best stretch of its second segment. It also becomes a span."""

    whole_model = True

    def receive(self, batch: Batch, output: Any) -> None:
        for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
            item = self.encoded[seq]
            if not any(item.context):
                continue
            starts, ends = (
                logits[row, place].float().log_softmax(0) for logits in (output.start_logits, output.end_logits)
            )
            first, last = answers.best_span(starts, ends, item.context)
            start, end = answers.covered(item.context, first, last)
            item.record.spans.append(Span(PREDICTED_ANSWER, start, end))
            answer = item.record.text[start:end].strip()
            found = {"seq": seq, "predicted": answer, "probability": math.exp(starts[first] + ends[last])}
            if right := answers.given(item.record):
                exact, f1 = answers.score(answer, right)
                found |= {"expected": right[0], "correct": exact, "exact_match": exact, "f1": f1}
            if span := answers.right_span(item.record, item.context):
                found["loss"] = -float(starts[span[0]] + ends[span[1]]) / 2
            self.predictions[seq] = found


def outputs_of(model: Model, options: IngestOptions, encoded: dict[int, Encoded], labels: dict[str, int]) -> Outputs:
    if model.task == "qa":
        return Answers(encoded)
    if model.classifies:
        return Classes(encoded, names_of(model.adapter.model.config.id2label), labels)
    reaches_the_top = max(chosen_heads(model, options)) == model.adapter.layers
    if model.task == "causal" and model.adapter.causal and reaches_the_top:
        return Surprisal(encoded)
    return Outputs(encoded)
