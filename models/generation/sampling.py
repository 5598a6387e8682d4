"""Sampling tokens so that a sequence's output depends on its own seed, and not on its batch or its device."""

import math

import numpy as np
import torch
from torch import Tensor
from transformers import TopPLogitsWarper

from attnwh.models.settings import GenerationSettings

LOWEST_TEMPERATURE = 1e-20  # a lower one would round to 0 in float32


class Sampler:
    """A logits processor that draws each row's next token, and leaves only that token possible.

    It uses the Gumbel-max trick: the largest of the logits plus Gumbel noise is a sample from their softmax. Rounding
    errors then matter only in a near tie, whereas they would shift every boundary of a cumulative distribution. To need
    little noise, the vocabulary is laid out as a square. A row of it is drawn first, and then a token of that row.
    """

    def __init__(self, seqs: list[int], settings: GenerationSettings) -> None:
        self._generators = [np.random.default_rng([settings.seed, seq]) for seq in seqs]
        self._temperature = max(settings.temperature or 0, LOWEST_TEMPERATURE)
        self._top_p = TopPLogitsWarper(settings.top_p) if settings.top_p and settings.top_p < 1 else None

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        logits = (logits - logits.amax(1, keepdim=True)) / self._temperature
        if self._top_p:
            logits = self._top_p(ids, logits)
        count, vocabulary = logits.shape
        side = math.ceil(math.sqrt(vocabulary))
        square = torch.nn.functional.pad(logits, (0, side**2 - vocabulary), value=-torch.inf).view(count, side, side)
        drawn = np.array([generator.gumbel(size=(2, side)) for generator in self._generators], np.float32)
        for_rows, for_tokens = torch.as_tensor(drawn, device=logits.device).unbind(1)
        row = (square.logsumexp(2) + for_rows).argmax(1)
        column = (square[torch.arange(count, device=logits.device), row] + for_tokens).argmax(1)
        return torch.full_like(logits, -torch.inf).scatter_(1, (row * side + column)[:, None], 0)
