"""Which sequences may share a batch, found by running one alone and beside another."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from attnwh.models.network.anatomy import Inputs, alike

# Where the padding goes. With `never`, only sequences of one length share a batch, and with `alone` none do.
Padding = Literal["right", "left", "never", "alone"]
OWN, NEIGHBOUR = [5, 6, 7, 8], [11, 9, 10, 9, 6, 11, 5]


def checked(run: Callable[[Inputs], Tensor], padding: Padding, filler: int, device: torch.device) -> Padding:
    """The `padding` if a sequence does not notice it, or else the next stricter rule that holds.

    `run` gives a model's states, [batch, token, width], or its logits, [batch, label].
    """

    def result(rows: list[list[int]], place: slice) -> Tensor:
        ids = torch.tensor(rows, device=device)
        mask = torch.ones_like(ids)
        mask[0], mask[0, place] = 0, 1
        with torch.inference_mode():
            first = run({"input_ids": ids, "attention_mask": mask})[0]
        return first[place] if first.ndim == 2 else first

    if padding == "alone":
        return padding
    whole, gap = slice(0, len(OWN)), [filler] * (len(NEIGHBOUR) - len(OWN))
    alone = result([OWN], whole)
    if alone.isnan().any():  # which an ingest reports
        return padding
    if padding != "never":
        padded, place = (OWN + gap, whole) if padding == "right" else (gap + OWN, slice(len(gap), None))
        if alike(alone, result([padded, NEIGHBOUR], place)):
            return padding
    return "never" if alike(alone, result([OWN, NEIGHBOUR[whole]], whole)) else "alone"


def sees_padding(run: Callable[[Inputs], Tensor], device: torch.device) -> bool:
    """Whether a sequence's states change at all with the tokens that its mask hides.

    Both passes have one shape and so round alike. This finds what in a 16-bit type would pass for rounding.
    """
    hidden = len(NEIGHBOUR) - len(OWN)
    mask = torch.tensor([[1] * len(OWN) + [0] * hidden], device=device)
    inputs = (torch.tensor([OWN + [filler] * hidden], device=device) for filler in NEIGHBOUR[:2])
    with torch.inference_mode():
        one, other = (run({"input_ids": ids, "attention_mask": mask})[0, : len(OWN)] for ids in inputs)
    return not torch.allclose(one, other, rtol=0, atol=0, equal_nan=True)
