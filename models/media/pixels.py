"""Finding the pixels that each of a model's tokens stands for, whatever its processor and its embeddings do.

There are two steps. Gradients show which token each value of the processed tensor goes to. Then ramps of grey, put
through the processor, show where in the picture each of those values comes from.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attnwh.support import Bools, Doubles, Ints

BASE = 8  # a token's number is found one digit of this base at a time
TOLERANCE = 0.01  # how far from a whole number a digit may be
FEWEST_CLEAN = 0.9  # if a smaller share of the values goes to one token alone, the tokens have no place of their own


@dataclass(frozen=True)
class Owners:
    """Which token each value of a processed picture goes to."""

    has_pixels: Bools  # for each token, whether it depends on the picture at all
    values: Ints  # the places in the flattened tensor that go to one token. It is empty if tokens mix their pixels.
    tokens: Ints  # the token of each of those


def find_owners(states_of: Callable[[Tensor], Tensor], pixels: Tensor) -> Owners:
    """`states_of` gives the states [token, width] for a tensor like `pixels`, in a pass where tokens do not attend.

    If each token's state is weighted by a power of two, a value's gradient grows by the weight of its token. That
    holds exactly, in any number type, unless the value goes to several tokens.
    """
    generator = torch.Generator().manual_seed(0)

    def noise_like(tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, generator=generator).to(tensor)

    with torch.inference_mode(False), torch.enable_grad():
        noise = noise_like(pixels).requires_grad_()
        states = states_of(noise)
        with torch.no_grad():
            if not torch.equal(states, states_of(noise)):
                raise ValueError("it hides or shuffles patches at random")
            has_pixels = (states != states_of(pixels)).any(1).cpu().numpy()
        nothing = np.empty(0, int)
        if not (has_pixels.any() and states.requires_grad):
            return Owners(np.ones(len(states), bool), nothing, nothing)
        direction = noise_like(states)

        def gradient(exponents: Ints) -> Tensor:
            weights = torch.from_numpy(2.0**exponents).to(states)[:, None]
            return torch.autograd.grad(states, noise, direction * weights, retain_graph=True)[0].flatten().float()

        numbers = np.arange(len(states))
        plain = gradient(0 * numbers)
        is_clean, tokens, unit = plain != 0, torch.zeros_like(plain), 1
        while unit < len(states):
            digits = (gradient(numbers // unit % BASE) / plain).log2()
            is_clean &= ((digits - digits.round()).abs() < TOLERANCE) & (digits > -1) & (digits.round() < BASE)
            tokens += unit * digits.round()
            unit *= BASE
    is_clean &= tokens < len(states)
    if is_clean.sum() < FEWEST_CLEAN * (plain != 0).sum():
        return Owners(has_pixels, nothing, nothing)
    return Owners(has_pixels, is_clean.nonzero()[:, 0].cpu().numpy(), tokens[is_clean].long().cpu().numpy())


def ramp(size: tuple[int, int], axis: int) -> Image.Image:
    """Make a picture whose grey level, from 0 to 1, is each pixel's x (axis 0) or y (axis 1) as a share of its size."""
    exact = 255 * (np.arange(size[axis]) + 0.5) / size[axis]
    levels = (exact[:, None] + [1 / 6, 3 / 6, 5 / 6]).astype(np.uint8)  # each channel rounds in another way
    line = Image.fromarray(levels[:, None] if axis else levels[None])
    return line.resize(size, Image.Resampling.NEAREST)


def find_boxes(owners: Owners, size: tuple[int, int], black: Tensor, white: Tensor, ramps: list[Tensor]) -> Doubles:
    """Return each token's [x0, y0, x1, y1] in a picture of this size, or NaN if it has none of its pixels.

    The tensors are what the processor makes of a black picture, a white one, and the two ramps. A ramp has only 256
    levels, so a box is taken from the mean and the variance of its pixels' places, and not from the outermost.
    """
    low, high, *levels = (each.flatten().numpy()[owners.values] for each in (black, white, *ramps))
    contrast = high - low
    is_inside = np.abs(contrast) > np.abs(contrast).max(initial=0) / 4  # padding is the same for black and white
    tokens, count = owners.tokens[is_inside], len(owners.has_pixels)
    values = np.bincount(tokens, minlength=count).astype(float)
    values[values == 0] = np.nan
    pixels = np.maximum(values / 3, 2)
    boxes = np.empty((count, 4))
    for axis, level in enumerate(levels):
        place = (level - low)[is_inside] / contrast[is_inside].astype(float)
        mean = np.bincount(tokens, place, count) / values
        variance = np.maximum(np.bincount(tokens, place**2, count) / values - mean**2, 0)
        # A square of n pixels with sides of length s has the variance s² (1 - 1 / n) / 12 along each.
        half_side = np.minimum(np.sqrt(3 * variance * pixels / (pixels - 1)), np.minimum(mean, 1 - mean))
        boxes[:, axis], boxes[:, axis + 2] = size[axis] * (mean - half_side), size[axis] * (mean + half_side)
    return boxes.round(2)
