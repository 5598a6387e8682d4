"""The rows of `predictions` for a language model that is given answers. They take a pass of their own."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch, in_batches
from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.encode.readings import readings
from attnwh.ingest.extract.outputs.scoring import CHOICE, UNSCORED, answered
from attnwh.models.model import Model
from attnwh.support import Row


def predictions(model: Model, encoded: dict[int, Encoded], budget: int) -> dict[int, Row]:
    """A row for each of these sequences that has an answer."""
    asked = {seq: item for seq, item in encoded.items() if item.answer.ids}
    every = [own for seq, item in asked.items() for own in readings(model, seq, item.alignment, item.answer)]
    totals: dict[int, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.double))
    choices: dict[int, list[int]] = defaultdict(list)

    def judged(batch: Batch) -> tuple[Tensor, Tensor]:
        targets = answered(batch, [every[number] for number in batch.seqs])
        with torch.inference_mode():
            found = targets.judged(model.network, batch.inputs)
        return targets.figures(found).T.cpu(), found[CHOICE].long().where(targets.ids != UNSCORED, UNSCORED).cpu()

    for batch, found in in_batches(model.network, dict(enumerate(every)), budget, judged):
        for number, figures, chosen in zip(batch.seqs, *found, strict=True):
            totals[every[number].seq] += figures
            choices[every[number].seq] += chosen[chosen != UNSCORED].tolist()
    return {seq: _row(model, item, choices[seq], *totals[seq].tolist()) for seq, item in asked.items()}


def _row(model: Model, item: Encoded, choices: list[int], loss: float, all_right: float, margin: float) -> Row:
    answer, foil = item.record.answer, item.record.foil
    if item.record.answers_are_ids:
        answer, foil = (model.tokenizer.original.decode(ids) for ids in (item.answer.ids, item.answer.foil))
    row = {"expected": answer, "loss": loss, "answer_logprob": -loss, "margin": margin, "answer_ids": item.answer.ids}
    if item.answer.foil:
        against = -loss - margin
        chosen = {"predicted": answer if margin > 0 else foil, "probability": math.exp(max(-loss, against))}
        return row | chosen | {"correct": margin > 0, "foil_logprob": against, "foil_ids": item.answer.foil}
    if all_right:
        return row | {"predicted": answer, "probability": math.exp(-loss), "correct": True}
    wrong = next(at for at, right in enumerate(item.answer.ids) if choices[at] != right)
    said = choices[: wrong + 1] if model.network.causal else choices  # later choices follow the answer, and not these
    return row | {"predicted": model.tokenizer.original.decode(said).strip(), "correct": False}
