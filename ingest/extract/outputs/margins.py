"""The rows of `predictions` for a language model that is given answers. Scoring those takes a separate pass."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.encoding import Encoded
from attnwh.models.answer_inputs import Options, scored_inputs
from attnwh.models.answer_scores import Answers
from attnwh.models.batches import Batch, in_batches
from attnwh.models.model import Model
from attnwh.support import Row


class Scored(NamedTuple):
    """One option of an answer or a foil."""

    logprob: float
    ids: Sequence[int]
    choices: Sequence[int]  # the model's first choice at each of its tokens


ByIds = dict[tuple[int, ...], Scored]


def predictions(model: Model, encoded: dict[int, Encoded], budget: int) -> dict[int, Row]:
    """Return a row for each of these sequences that has an answer."""
    answered = {seq: item for seq, item in encoded.items() if item.answer.right}
    inputs = [each for seq, item in answered.items() for each in scored_inputs(model, seq, item.alignment, item.answer)]
    scored: dict[int, ByIds] = defaultdict(dict)

    def score(batch: Batch) -> list[Tensor]:
        answers = Answers.of(batch, [inputs[number] for number in batch.seqs])
        with torch.inference_mode():
            return [found.cpu() for found in answers.score_options(model.network, batch.inputs)]

    for batch, found in in_batches(model.network, dict(enumerate(inputs)), budget, score):
        for number, logprobs, choices in zip(batch.seqs, *(each.tolist() for each in found), strict=True):
            for ids, logprob in zip(inputs[number].answer.options, logprobs, strict=False):  # the rest is padding
                scored[inputs[number].seq][tuple(ids)] = Scored(logprob, ids, choices[: len(ids)])
    return {seq: _row(model, item, scored[seq]) for seq, item in answered.items()}


def _row(model: Model, item: Encoded, scored: ByIds) -> Row:
    def spelt(option: Scored) -> str:
        if item.record.answers_are_ids:
            return str(model.tokenizer.original.decode(list(option.ids)))
        return item.answer.texts[item.answer.options.index(option.ids)]

    answer, logprob = _likeliest_and_total(item.answer.right, scored)
    row: Row = {"expected": spelt(answer), "loss": -logprob, "answer_logprob": logprob, "answer_ids": answer.ids}
    if isinstance(item.record.answer, list):
        row["answer_options"] = item.answer.right
    if isinstance(item.record.foil, list):
        row["foil_options"] = item.answer.wrong
    if item.answer.wrong:
        foil, foil_logprob = _likeliest_and_total(item.answer.wrong, scored)
        return row | {
            "predicted": spelt(answer if logprob > foil_logprob else foil),
            "probability": math.exp(max(logprob, foil_logprob)),
            "correct": logprob > foil_logprob,
            "margin": logprob - foil_logprob,
            "foil_logprob": foil_logprob,
            "foil_ids": foil.ids,
        }
    row["margin"] = logprob
    for option in scored.values():
        if list(option.ids) == option.choices:
            return row | {"predicted": spelt(option), "probability": math.exp(logprob), "correct": True}
    choices = answer.choices
    if model.network.causal:
        # After its first mistake a causal model's choices continue the right answer, and not what it chose itself.
        choices = max(map(_up_to_first_mistake, scored.values()), key=len)
    return row | {"predicted": model.tokenizer.original.decode(choices).strip(), "correct": False}


def _likeliest_and_total(options: Options, scored: ByIds) -> tuple[Scored, float]:
    """Return the likeliest of some options, and the log-probability of any of them."""
    own = [scored[tuple(ids)] for ids in options]
    return max(own), float(np.logaddexp.reduce([option.logprob for option in own]))


def _up_to_first_mistake(option: Scored) -> Sequence[int]:
    first_wrong = next(at for at, right in enumerate(option.ids) if option.choices[at] != right)
    return option.choices[: first_wrong + 1]
