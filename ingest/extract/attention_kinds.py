"""Attention of other kinds than the raw (Zhang 2019, 4), computed on tokens before they are pooled."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.model.adapters import Adapter
from attnwh.schema import Part
from attnwh.schema.tables import NULL_SPACES

SMALLEST_SINGULAR = 1e-5  # of the largest


class Raw:
    """The weights as the model uses them."""

    def __init__(self, adapter: Adapter, heads: dict[int, list[int]]) -> None:
        self.adapter, self.heads = adapter, heads

    @contextmanager
    def watching(self) -> Iterator[None]:
        yield

    def __call__(self, batch: Batch, layer: int, weights: Tensor) -> Tensor | None:
        """The stored heads of a layer's [batch, head, src, dst], as this kind; None if the layer has none."""
        return self.convert(batch, layer, self.chosen(layer, weights)) if layer in self.heads else None

    def chosen(self, layer: int, by_head: Tensor) -> Tensor:
        heads = self.heads[layer]
        return (by_head if len(heads) == by_head.shape[1] else by_head[:, [head - 1 for head in heads]]).float().cpu()

    def convert(self, batch: Batch, layer: int, weights: Tensor) -> Tensor:
        return weights

    def write(self, part: Part) -> None:
        pass


class _WithValues(Raw):
    values: Tensor  # the current layer's, [batch, head, token, value]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self.adapter.watching_values(lambda layer, values: setattr(self, "values", values)):
            yield


class Norm(_WithValues):
    """a[i, j] times the norm of row j of T = V Wo, renormalised (Kobayashi et al.)."""

    def convert(self, batch: Batch, layer: int, weights: Tensor) -> Tensor:
        values, out = self.chosen(layer, self.values), self.chosen(layer, self.adapter.output_weights(layer)[None])
        norms = ((values @ (out @ out.mT)) * values).sum(-1).clamp(min=0).sqrt()
        weighted = weights * norms[:, :, None]
        return weighted / weighted.sum(-1, keepdim=True)


class Effective(_WithValues):
    """A U U^T, with U an orthonormal basis of V's columns: A less the part that cannot reach the output.

    The basis comes from V, not from T = V Wo, whose numerical rank is noise and would silently give back A.
    """

    def __init__(self, adapter: Adapter, heads: dict[int, list[int]]) -> None:
        super().__init__(adapter, heads)
        self.found: dict[int, list[np.ndarray]] = {layer: [] for layer in heads}

    def convert(self, batch: Batch, layer: int, weights: Tensor) -> Tensor:
        values, effective = self.chosen(layer, self.values), torch.zeros_like(weights)
        for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
            raw, own = weights[row, :, place, place], values[row, :, place]
            if not own.isfinite().all():
                return effective + torch.nan
            basis, singular, _ = torch.linalg.svd(own.double(), full_matrices=False)
            kept = singular > SMALLEST_SINGULAR * singular[:, :1]
            basis = (basis * kept[:, None]).float()
            effective[row, :, place, place] = found = raw @ basis @ basis.mT
            centred = [(a - a.mean((1, 2), keepdim=True)).flatten(1) for a in (raw.double(), found.double())]
            correlation = (centred[0] * centred[1]).sum(1) / (centred[0].norm(dim=1) * centred[1].norm(dim=1))
            n = raw.shape[1]
            self.found[layer].append(
                np.stack(np.broadcast_arrays(self.heads[layer], seq, n, n - kept.sum(1).numpy(), correlation.numpy()))
            )
        return effective

    def write(self, part: Part) -> None:
        for layer, blocks in self.found.items():
            rows = np.concatenate(blocks, axis=1)
            columns = rows[:, np.lexsort((rows[1], rows[0]))]
            part.write_columns(NULL_SPACES, layer, **dict(zip(NULL_SPACES.schema.names, columns, strict=True)))


class Rollout(Raw):
    """R_l = B_l R_(l-1), with B = (the mean over heads + I) / 2 (Abnar and Zuidema). It is stored as head 0."""

    rolled: Tensor

    def __call__(self, batch: Batch, layer: int, weights: Tensor) -> Tensor | None:
        step = (weights.float().mean(1, keepdim=True) + torch.eye(weights.shape[-1], device=weights.device)) / 2
        self.rolled = step if layer == 1 else step @ self.rolled
        return self.rolled.cpu() if layer in self.heads else None


KINDS: dict[str, type[Raw]] = {"raw": Raw, "effective": Effective, "norm": Norm, "rollout": Rollout}
