"""The rows of `predictions` for a language model that is given answers. Scoring those takes a separate pass."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from attnwh.ingest.encode.encoding import Encoded
from attnwh.models.answer_inputs import scored_inputs
from attnwh.models.batches import Batch, in_batches
from attnwh.models.model import Model
from attnwh.models.scoring import CHOICE, UNSCORED, answer_targets
from attnwh.support import Row


def predictions(model: Model, encoded: dict[int, Encoded], budget: int) -> dict[int, Row]:
    """Return a row for each of these sequences that has an answer."""
    answered = {seq: item for seq, item in encoded.items() if item.answer.ids}
    inputs = [each for seq, item in answered.items() for each in scored_inputs(model, seq, item.alignment, item.answer)]
    totals: dict[int, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.double))
    choices: dict[int, list[int]] = defaultdict(list)

    def score(batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each input's scores, and the model's first choice at each token of its answer."""
        targets = answer_targets(batch, [inputs[number] for number in batch.seqs])
        with torch.inference_mode():
            by_output = targets.score_model(model.network, batch.inputs)
        chosen = by_output[CHOICE].long().where(targets.ids != UNSCORED, UNSCORED)
        return targets.by_sequence(by_output).T.cpu(), chosen.cpu()

    for batch, found in in_batches(model.network, dict(enumerate(inputs)), budget, score):
        for number, scores, chosen in zip(batch.seqs, *found, strict=True):
            totals[inputs[number].seq] += scores
            choices[inputs[number].seq] += chosen[chosen != UNSCORED].tolist()
    return {seq: _row(model, item, choices[seq], *totals[seq].tolist()) for seq, item in answered.items()}


def _row(model: Model, item: Encoded, choices: list[int], loss: float, all_right: float, margin: float) -> Row:
    answer, foil = item.record.answer, item.record.foil
    if item.record.answers_are_ids:
        answer, foil = (model.tokenizer.original.decode(ids) for ids in (item.answer.ids, item.answer.foil))
    row = {"expected": answer, "loss": loss, "answer_logprob": -loss, "margin": margin, "answer_ids": item.answer.ids}
    if item.answer.foil:
        foil_logprob = -loss - margin
        return row | {
            "predicted": answer if margin > 0 else foil,
            "probability": math.exp(max(-loss, foil_logprob)),
            "correct": margin > 0,
            "foil_logprob": foil_logprob,
            "foil_ids": item.answer.foil,
        }
    if all_right:
        return row | {"predicted": answer, "probability": math.exp(-loss), "correct": True}
    if model.network.causal:
        # After its first mistake a causal model's choices continue the right answer, and not what it chose itself.
        first_wrong = next(at for at, right in enumerate(item.answer.ids) if choices[at] != right)
        choices = choices[: first_wrong + 1]
    return row | {"predicted": model.tokenizer.original.decode(choices).strip(), "correct": False}
