"""A norm as a linear map, which it is once its scale is held fixed. That lets its output be split into shares."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class LinearNorm:
    """A norm's output is `linear(states) * scale + bias`, with one scale for each token."""

    module: nn.Module
    weight: Tensor
    bias: Tensor
    centres: bool  # whether it subtracts the mean

    @classmethod
    @torch.no_grad()
    def of(cls, norm: nn.Module, example: Tensor) -> Self:
        """Measure a norm by running it on alternating signs. `example` has the type and width of its input."""
        signs = 1 - 2 * (torch.arange(example.shape[-1], device=example.device) % 2)
        up, down, shifted = norm.forward(64 * torch.stack([signs, -signs, signs + 1]).to(example)).float()
        weight = signs.to(up) * (up - down) / 2
        return cls(norm, weight, (up + down) / 2, centres=bool((up - shifted).norm() < weight.norm() / 4))

    def linear(self, states: Tensor) -> Tensor:
        """Apply the norm to states [..., width] as if its scale were 1 and it had no bias."""
        states = states.float()
        return self.weight.to(states.device) * (states - states.mean(-1, keepdim=True) if self.centres else states)

    def scale(self, states: Tensor) -> Tensor:
        """Return the scale that the norm gives to each of some states, as [..., 1]."""
        unscaled = self.linear(states)
        normed: Tensor = (self.module.forward(states).float() - self.bias).to(unscaled)
        squares = unscaled.square().sum(-1, keepdim=True)
        return (normed * unscaled).sum(-1, keepdim=True) / squares.clamp(min=torch.finfo(squares.dtype).tiny)
