"""The kinds of attention that --kind can store: raw, norm-weighted, effective and rollout.

Each is computed between tokens, before they are pooled into words. See Zhang (2019), section 4.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from attnwh.models.batches import Batch
from attnwh.models.network.network import Network
from attnwh.models.network.projections import Projections
from attnwh.models.tap.blocks import Block, Visibility, select_heads
from attnwh.models.tap.passes import Attention
from attnwh.schema import PartWriter
from attnwh.schema.heads import head_name
from attnwh.schema.tables import NULL_SPACES
from attnwh.support import AttnwhError, note

SMALLEST_SINGULAR = 1e-5  # a singular value below this fraction of the largest counts as zero
Weights = Callable[[Block], Tensor]  # returns one block of the stored heads' weights, [sequence, head, row, key]


class Raw:
    """The weights as the model uses them. This is also the base class of the other kinds.

    `heads` lists the heads to store, by layer.
    """

    whole: ClassVar[bool] = False  # whether it needs full n x n matrices, and so cannot work block by block
    distributions: ClassVar[bool] = True  # whether each row is a probability distribution

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        self.network, self.heads = network, heads

    @property
    def causal(self) -> bool:
        return self.visibility(min(self.heads)).causal

    def warn(self) -> None:
        """Warn, before the ingest starts, if this kind leaves out something that the model does."""

    def visibility(self, layer: int) -> Visibility:
        """Which tokens a token may see in the stored matrices. They are causal only if every layer of the model is."""
        of_layer = self.network.layers[layer].visibility
        if of_layer.causal == self.network.causal:
            return of_layer
        return Visibility(False, of_layer.window, of_layer.chunked)

    def has_sinks(self, layer: int) -> bool:
        return self.network.layers[layer].sinks

    def __call__(self, batch: Batch, layer: int, attention: Attention) -> Weights | None:
        """Convert a layer's attention to this kind. Returns None if none of the layer's heads is stored."""
        return self.convert(batch, layer, attention) if layer in self.heads else None

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        return lambda block: attention.weights(block, self.heads[layer]).float()

    def why_not_finite(self, layer: int, sequence: int, head: int) -> str:
        """The error message for a NaN. `sequence` is an index into the batch, and `head` into the stored heads."""
        return f"layer {layer} gave a weight that is not finite. Use --dtype float32, and check the checkpoint for NaN."

    def write(self, part: PartWriter) -> None:
        """Write any table that only this kind has."""


class Norm(Raw):
    """Each weight scaled by the size of what its token adds to the output (Kobayashi et al.).

    That is a[i, j] times the norm of row j of T = V Wo, with each row then normalised to sum to 1.
    """

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        super().__init__(network, heads)
        network.require_own_values("--kind norm")
        self.projections = Projections(network)
        self._grams: dict[int, Tensor] = {}
        self._norms = torch.empty(0)  # of the latest layer, [sequence, head, token]
        if self.projections.reshaped:
            raise AttnwhError(
                f"This {network.config.model_type} model gates or normalises its heads' outputs before it projects "
                "them, so --kind norm cannot say how much each token contributes. Use another --kind."
            )

    def why_not_finite(self, layer: int, sequence: int, head: int) -> str:
        norms = self._norms[sequence, head]
        if not (norms.isfinite().all() and (norms == 0).any()):
            return super().why_not_finite(layer, sequence, head)
        return (
            f"a row of head {head_name((layer, self.heads[layer][head]))} attends only to tokens whose value vectors "
            "are zero, so --kind norm cannot normalise that row. Leave that head out with --heads or --layers, "
            "or use another --kind."
        )

    def has_sinks(self, layer: int) -> bool:
        return False  # a sink has no value vector, so its norm-weighted attention is 0

    def _gram(self, layer: int) -> Tensor:
        """Wo Wo^T for each stored head. It gives the norms of the rows of V Wo without computing that product."""
        if layer not in self._grams:
            out = select_heads(self.projections.of(layer), self.heads[layer], axis=0)
            self._grams[layer] = out @ out.mT
        return self._grams[layer]

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        raw = super().convert(batch, layer, attention)
        values = select_heads(attention.value, self.heads[layer]).float()
        self._norms = norms = ((values @ self._gram(layer).to(values.device)) * values).sum(-1).clamp(min=0).sqrt()

        def weighted(block: Block) -> Tensor:
            weights = raw(block) * norms[block.sequences, :, None, block.keys]
            weights.div_(weights.sum(-1, keepdim=True))
            if self.causal:  # a token that sees only itself has all its weight there, even if its value is zero
                rows = np.arange(block.rows.start, block.rows.stop)
                alone = rows[(self.visibility(layer).first(rows) == rows) & (rows >= block.keys.start)]
                for row in alone[alone < block.keys.stop].tolist():
                    row_weights = weights[:, :, row - block.rows.start]
                    row_weights.zero_()[..., row - block.keys.start] = 1
            return weights

        return weighted


class Effective(Raw):
    """The attention matrix A without the component that has no effect on the head's output.

    That is A U U^T, where U is an orthonormal basis of V's columns. The basis is taken from V and not from T = V Wo.
    Rounding errors make T look as if it had full rank, so that the result would silently be A itself.
    """

    whole, distributions = True, False

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        super().__init__(network, heads)
        network.require_own_values("--kind effective")
        # The columns of `null_spaces`, as an array [column, head] for each layer and seq.
        self.null_spaces: dict[int, dict[int, np.ndarray]] = {layer: {} for layer in heads}

    def visibility(self, layer: int) -> Visibility:
        return Visibility()

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        weights = super().convert(batch, layer, attention)(batch.whole)
        values, effective = select_heads(attention.value, self.heads[layer]), torch.zeros_like(weights)
        for row, (seq, place, keys) in enumerate(zip(batch.seqs, batch.places, batch.keys, strict=True)):
            raw, value = weights[row, :, place, keys], values[row, :, keys].cpu().double()
            if not value.isfinite().all():
                effective += torch.nan  # the extractor reports this
                break
            basis, singular, _ = torch.linalg.svd(value, full_matrices=False)
            kept = singular > SMALLEST_SINGULAR * singular[:, :1]
            basis = (basis * kept[:, None]).to(raw)
            effective[row, :, place, keys] = projected = raw @ basis @ basis.mT
            tokens = raw.shape[2]
            null_dimension = tokens - kept.sum(1).numpy()
            columns = self.heads[layer], seq, tokens, null_dimension, _correlation(raw, projected).numpy()
            self.null_spaces[layer][seq] = np.stack(np.broadcast_arrays(*columns))
        return lambda block: block.of(effective)

    def write(self, part: PartWriter) -> None:
        for layer, by_seq in self.null_spaces.items():
            unsorted = np.concatenate(list(by_seq.values()), axis=1)
            columns = unsorted[:, np.lexsort((unsorted[1], unsorted[0]))]  # by head, then seq
            part.write_columns(NULL_SPACES, layer, **dict(zip(NULL_SPACES.schema.names, columns, strict=True)))


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    """For each head, Pearson's r between the cells of two tensors [head, row, key]."""
    a, b = ((matrix - matrix.mean((1, 2), keepdim=True)).flatten(1) for matrix in (first, second))
    ab, aa, bb = ((x * y).sum(1).cpu().double() for x, y in ((a, b), (a, a), (b, b)))
    return ab / (aa * bb).sqrt()


class Rollout(Raw):
    """Attention traced through all the layers below, back to the input tokens (Abnar and Zuidema).

    That is R_l = B_l R_(l-1), with B = (the mean over heads + I) / 2. A layer's one matrix is stored as head 0.
    """

    whole = True
    rolled: Tensor

    def warn(self) -> None:
        if len(self.network.layers) < self.network.anatomy.depth:
            note("Warning: rollout follows only attention, and ignores the layers that mix tokens in other ways.")
        if self.network.decodes:
            note("Warning: rollout follows only the decoder's self-attention, and ignores its attention to the source.")

    def visibility(self, layer: int) -> Visibility:
        """Each layer's sliding window extends how far a token can see, so the windows add up."""
        below = [other.visibility for number, other in self.network.layers.items() if number <= layer]
        if all(visibility == below[0] and visibility.chunked for visibility in below):
            return below[0]
        windows = [visibility.window - 1 for visibility in below if visibility.window]
        return Visibility(self.network.causal, sum(windows) + 1 if len(windows) == len(below) else None)

    def has_sinks(self, layer: int) -> bool:
        return any(other.sinks for number, other in self.network.layers.items() if number <= layer)

    def __call__(self, batch: Batch, layer: int, attention: Attention) -> Weights | None:
        step = attention.weights(batch.whole).float().mean(1, keepdim=True)
        step = (step + torch.eye(step.shape[-1], device=step.device)) / 2
        self.rolled = step if layer == min(self.network.layers) else step @ self.rolled.to(step.device)
        return (lambda block: block.of(self.rolled)) if layer in self.heads else None


KINDS: dict[str, type[Raw]] = {"raw": Raw, "effective": Effective, "norm": Norm, "rollout": Rollout}
