"""Finding out which sequences may share a batch, by running one sequence alone and then beside another."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from attnwh.models.network.anatomy import nearly_equal
from attnwh.models.network.inputs import Inputs

# Where the padding goes. With `never`, only sequences of one length share a batch, and with `alone` none do.
Padding = Literal["right", "left", "never", "alone"]
SHORT, LONG = [5, 6, 7, 8], [11, 9, 10, 9, 6, 11, 5]  # the token ids of two test sequences


def safe_padding(run: Callable[[Inputs], Tensor], padding: Padding, pad_id: int, device: torch.device) -> Padding:
    """Return `padding` if it leaves a sequence's result unchanged, and otherwise the next stricter rule that does.

    `run` gives a model's states, [batch, token, width], or its logits, [batch, label].
    """

    def first_result(rows: list[list[int]], place: slice) -> Tensor:
        """Run a batch whose first row is padding outside `place`, and return that row's result."""
        ids = torch.tensor(rows, device=device)
        mask = torch.ones_like(ids)
        mask[0] = 0
        mask[0, place] = 1
        with torch.inference_mode():
            first = run(Inputs.of_tokens(ids, mask))[0]
        return first[place] if first.ndim == 2 else first

    if padding == "alone":
        return padding
    unpadded, gap = slice(0, len(SHORT)), [pad_id] * (len(LONG) - len(SHORT))
    alone = first_result([SHORT], unpadded)
    if alone.isnan().any():  # An ingest reports this with a clearer message.
        return padding
    if padding != "never":
        padded, place = (SHORT + gap, unpadded) if padding == "right" else (gap + SHORT, slice(len(gap), None))
        if nearly_equal(alone, first_result([padded, LONG], place)):
            return padding
    beside_equal_length = first_result([SHORT, LONG[unpadded]], unpadded)
    return "never" if nearly_equal(alone, beside_equal_length) else "alone"


def sees_padding(run: Callable[[Inputs], Tensor], device: torch.device) -> bool:
    """Say whether a sequence's states depend at all on which tokens its padding consists of.

    The two passes have the same shape and so round in the same way. That lets them be compared exactly, which finds a
    leak that would look like a rounding error in a 16-bit type.
    """
    hidden = len(LONG) - len(SHORT)
    mask = torch.tensor([[1] * len(SHORT) + [0] * hidden], device=device)

    def states(pad_id: int) -> Tensor:
        ids = torch.tensor([SHORT + [pad_id] * hidden], device=device)
        with torch.inference_mode():
            return run(Inputs.of_tokens(ids, mask))[0, : len(SHORT)]

    return not torch.allclose(states(LONG[0]), states(LONG[1]), rtol=0, atol=0, equal_nan=True)
