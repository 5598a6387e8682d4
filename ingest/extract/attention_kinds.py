"""Attention of other kinds than the raw (Zhang 2019, 4), computed on tokens before they are pooled."""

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
from attnwh.schema import Part
from attnwh.schema.heads import head_name
from attnwh.schema.tables import NULL_SPACES
from attnwh.support import AttnwhError, note

SMALLEST_SINGULAR = 1e-5  # of the largest
Weights = Callable[[Block], Tensor]  # gives a block of the stored heads, [sequence, head, row, key]


class Raw:
    """The weights as the model uses them."""

    whole: ClassVar[bool] = False  # whether it needs whole matrices
    distributions: ClassVar[bool] = True  # whether its rows are shares of 1

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        self.network, self.heads = network, heads

    @property
    def causal(self) -> bool:
        return self.visibility(min(self.heads)).causal

    def warn(self) -> None:
        """Say, before any work, what the user should know."""

    def visibility(self, layer: int) -> Visibility:
        """What a position may see in the stored matrices."""
        own = self.network.layers[layer].visibility
        return own if own.causal == self.network.causal else Visibility(False, own.window, own.chunked)

    def has_sinks(self, layer: int) -> bool:
        return self.network.layers[layer].sinks

    def __call__(self, batch: Batch, layer: int, attention: Attention) -> Weights | None:
        """A layer's attention as this kind; None if none of its heads is stored."""
        return self.convert(batch, layer, attention) if layer in self.heads else None

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        return lambda block: attention.weights(block, self.heads[layer]).float()

    def why_not_finite(self, layer: int, sequence: int, head: int) -> str:
        """The cause and remedy of a NaN. The sequence and head are places in the batch and among the stored heads."""
        return f"layer {layer} gave a weight that is not finite. Use --dtype float32, and check the checkpoint for NaN."

    def write(self, part: Part) -> None:
        pass


class Norm(Raw):
    """a[i, j] times the norm of row j of T = V Wo, renormalised (Kobayashi et al.)."""

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        super().__init__(network, heads)
        network.require_own_values("--kind norm")
        self.projections, self._grams = Projections(network), dict[int, Tensor]()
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
            "are zero, so --kind norm has nothing to share out. Leave that head out with --heads or --layers, "
            "or use another --kind."
        )

    def has_sinks(self, layer: int) -> bool:
        return False  # a sink has no value, and so no weight here

    def _gram(self, layer: int) -> Tensor:
        if layer not in self._grams:
            out = select_heads(self.projections.of(layer), self.heads[layer], axis=0)
            self._grams[layer] = out @ out.mT
        return self._grams[layer]

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        raw, values = super().convert(batch, layer, attention), select_heads(attention.value, self.heads[layer]).float()
        self._norms = norms = ((values @ self._gram(layer).to(values.device)) * values).sum(-1).clamp(min=0).sqrt()

        def weighted(block: Block) -> Tensor:
            weights = raw(block) * norms[block.sequences, :, None, block.keys]
            weights.div_(weights.sum(-1, keepdim=True))
            if self.causal:  # a token that sees only itself has all its weight there, even if its value is zero
                rows = np.arange(block.rows.start, block.rows.stop)
                alone = rows[(self.visibility(layer).first(rows) == rows) & (rows >= block.keys.start)]
                for row in alone[alone < block.keys.stop].tolist():
                    own = weights[:, :, row - block.rows.start]
                    own.zero_()[..., row - block.keys.start] = 1
            return weights

        return weighted


class Effective(Raw):
    """A U U^T, with U an orthonormal basis of V's columns: A less the part that cannot reach the output.

    The basis comes from V, not from T = V Wo, whose numerical rank is noise and would silently give back A.
    """

    whole, distributions = True, False

    def __init__(self, network: Network, heads: dict[int, list[int]]) -> None:
        super().__init__(network, heads)
        network.require_own_values("--kind effective")
        self.found: dict[int, dict[int, np.ndarray]] = {layer: {} for layer in heads}

    def visibility(self, layer: int) -> Visibility:
        return Visibility()

    def convert(self, batch: Batch, layer: int, attention: Attention) -> Weights:
        weights = super().convert(batch, layer, attention)(batch.whole)
        values, effective = select_heads(attention.value, self.heads[layer]), torch.zeros_like(weights)
        for row, (seq, place, keys) in enumerate(zip(batch.seqs, batch.places, batch.keys, strict=True)):
            raw, own = weights[row, :, place, keys], values[row, :, keys].cpu().double()
            if not own.isfinite().all():
                effective += torch.nan
                break
            basis, singular, _ = torch.linalg.svd(own, full_matrices=False)
            kept = singular > SMALLEST_SINGULAR * singular[:, :1]
            basis = (basis * kept[:, None]).to(raw)
            effective[row, :, place, keys] = found = raw @ basis @ basis.mT
            a, b = ((each - each.mean((1, 2), keepdim=True)).flatten(1) for each in (raw, found))
            ab, aa, bb = ((x * y).sum(1).cpu().double() for x, y in ((a, b), (a, a), (b, b)))
            correlation, n = ab / (aa * bb).sqrt(), raw.shape[2]
            figures = self.heads[layer], seq, n, n - kept.sum(1).numpy(), correlation.numpy()
            self.found[layer][seq] = np.stack(np.broadcast_arrays(*figures))
        return lambda block: block.of(effective)

    def write(self, part: Part) -> None:
        for layer, blocks in self.found.items():
            rows = np.concatenate(list(blocks.values()), axis=1)
            columns = rows[:, np.lexsort((rows[1], rows[0]))]
            part.write_columns(NULL_SPACES, layer, **dict(zip(NULL_SPACES.schema.names, columns, strict=True)))


class Rollout(Raw):
    """R_l = B_l R_(l-1), with B = (the mean over heads + I) / 2 (Abnar and Zuidema). It is stored as head 0."""

    whole = True
    rolled: Tensor

    def warn(self) -> None:
        if len(self.network.layers) < self.network.anatomy.depth:
            note("Warning: rollout follows attention alone, and passes over the layers that mix tokens otherwise.")
        if self.network.decodes:
            note("Warning: rollout follows the decoder's own attention, and passes over what comes from the source.")

    def visibility(self, layer: int) -> Visibility:
        """Windows add up from layer to layer."""
        below = [own.visibility for number, own in self.network.layers.items() if number <= layer]
        if all(visibility == below[0] and visibility.chunked for visibility in below):
            return below[0]
        windows = [visibility.window - 1 for visibility in below if visibility.window]
        return Visibility(self.network.causal, sum(windows) + 1 if len(windows) == len(below) else None)

    def has_sinks(self, layer: int) -> bool:
        return any(own.sinks for number, own in self.network.layers.items() if number <= layer)

    def __call__(self, batch: Batch, layer: int, attention: Attention) -> Weights | None:
        step = attention.weights(batch.whole).float().mean(1, keepdim=True)
        step = (step + torch.eye(step.shape[-1], device=step.device)) / 2
        self.rolled = step if layer == min(self.network.layers) else step @ self.rolled.to(step.device)
        return (lambda block: block.of(self.rolled)) if layer in self.heads else None


KINDS: dict[str, type[Raw]] = {"raw": Raw, "effective": Effective, "norm": Norm, "rollout": Rollout}
