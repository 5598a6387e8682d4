"""One batch of a model's input.

This is the only module that knows which tensors a model takes. Everything after encoding passes an `Inputs` along and
asks it what it needs, such as which positions are padding, so that another kind of input needs changes only here.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

IDS, MASK, TYPES = "input_ids", "attention_mask", "token_type_ids"


@dataclass(frozen=True, eq=False)
class Inputs:
    """What one stack of a model reads. For the decoder of an encoder-decoder, `source` is what its encoder reads."""

    _tensors: Mapping[str, Tensor]  # by the names that transformers gives them, each [batch, position]
    source: "Inputs | None" = None
    source_states: Tensor | None = None  # the encoder's output for the source, once it has been computed
    _cache: Any = None  # the keys and values of earlier positions, if a pass continues from them

    @classmethod
    def of_tokens(cls, ids: Tensor, present: Tensor | None = None, types: Tensor | None = None) -> Self:
        """Make the inputs for token ids, [batch, position]. `present` is 0 for padding, and 1 for all by default."""
        tensors = {IDS: ids, MASK: torch.ones_like(ids) if present is None else present}
        if types is not None:
            tensors[TYPES] = types
        return cls(tensors)

    @classmethod
    def sample(cls, device: torch.device, length: int = 7) -> Self:
        """Make one short, arbitrary sequence, with which to find out how a model behaves."""
        return cls.of_tokens(5 + torch.arange(length, device=device)[None] % 7)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of sequences, and of the positions that a pass computes for each."""
        sequences, positions = self.tokens.shape
        return sequences, positions

    @property
    def length(self) -> int:
        """The number of positions that a pass computes for each sequence, padding included."""
        return self.shape[1]

    @property
    def size(self) -> int:
        """The number of positions in the whole batch, with its padding and its source."""
        return self.tokens.numel() + (self.source.size if self.source else 0)

    @property
    def device(self) -> torch.device:
        return self.tokens.device

    @property
    def present(self) -> Tensor:
        """Whether each position is part of its sequence rather than padding, [batch, position]."""
        return self._tensors[MASK].bool()

    @property
    def tokens(self) -> Tensor:
        """The token ids, [batch, position]. They are needed to score a language model, and to hide or swap tokens."""
        return self._tensors[IDS]

    def with_tokens(self, ids: Tensor) -> Self:
        """Return the same inputs with other token ids."""
        return replace(self, _tensors={**self._tensors, IDS: ids})

    def with_source(self, source: "Inputs") -> Self:
        """Return the same inputs for a decoder whose encoder reads `source`."""
        return replace(self, source=source, source_states=None)

    def differs_from(self, other: "Inputs") -> Tensor:
        """Say at which positions two inputs of the same shape differ, [batch, position]."""
        return self.tokens != other.tokens

    def to(self, device: torch.device) -> Self:
        tensors = {name: tensor.to(device) for name, tensor in self._tensors.items()}
        return replace(self, _tensors=tensors, source=self.source and self.source.to(device))

    def repeated(self, copies: int) -> Self:
        """Return a batch that holds this one several times over."""
        tensors = {name: torch.cat([tensor] * copies) for name, tensor in self._tensors.items()}
        source = self.source and self.source.repeated(copies)
        states = None if self.source_states is None else torch.cat([self.source_states] * copies)
        return replace(self, _tensors=tensors, source=source, source_states=states)

    def before(self, position: int) -> Self:
        """Return the inputs up to a position."""
        return replace(self, _tensors={name: tensor[:, :position] for name, tensor in self._tensors.items()})

    def continued_from(self, position: int, cache: Any) -> Self:
        """Return the inputs from a position on, for one pass, given the model's `cache` of the earlier positions.

        The mask still covers all positions. The cache is copied because the pass will add to it.
        """
        tensors = {name: tensor if name == MASK else tensor[:, position:] for name, tensor in self._tensors.items()}
        return replace(self, _tensors=tensors, _cache=copy.deepcopy(cache))

    def at_generation_step(self, arguments: Mapping[str, Any]) -> Self:
        """Return the inputs with the tokens that transformers' `generate` gives the model in a step's `arguments`."""
        return self.with_tokens(arguments[f"decoder_{IDS}"] if self.source else arguments[IDS])

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for a model with one stack, or for one stack of an encoder-decoder."""
        arguments: dict[str, Any] = dict(self._tensors)
        if self._cache is not None:
            arguments["cache"] = self._cache
        if self.source:
            arguments["encoder_hidden_states"] = self.source_states
            arguments[f"encoder_{MASK}"] = self.source._tensors[MASK]
        return arguments

    def encoder_decoder_arguments(self, encoder_outputs: Any) -> dict[str, Any]:
        """Return the keyword arguments for a whole encoder-decoder whose encoder has already run."""
        assert self.source is not None
        return {
            "encoder_outputs": encoder_outputs,
            MASK: self.source._tensors[MASK],
            f"decoder_{IDS}": self.tokens,
            f"decoder_{MASK}": self._tensors[MASK],
        }

    def generation_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for transformers' `generate`, which runs any encoder itself."""
        if self.source:
            return self.source.arguments() | {f"decoder_{IDS}": self.tokens}
        return self.arguments()
