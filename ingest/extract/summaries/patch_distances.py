"""Computes the rows of `patch_distance_sequences`, tile by tile."""

import numpy as np
import torch
from torch import Tensor

from attnwh.ingest.extract.layout import NONE, Layout, Tile

DISTANCE = np.dtype([("distance", np.float32), ("uniform", np.float32)])


class BatchPatches:
    """The `Patches` of a batch's sequences, as padded tensors [sequence, position]. A sequence may have none."""

    def __init__(self, layout: Layout) -> None:
        file, centres = np.full(layout.form.shape, NONE), np.zeros((*layout.form.shape, 2), np.float32)
        for n, sequence in enumerate(layout.sequences):
            if sequence.patches:
                file[n, : sequence.length], centres[n, : sequence.length] = sequence.patches
        self.file, self.centres = layout.upload(file), layout.upload(centres)
        self.counts = np.array([sequence.patches is not None for sequence in layout.sequences], int)
        self.with_patches = layout.upload(np.flatnonzero(self.counts))

    def factors(self, tile: Tile) -> Tensor:
        """Between two patches of one picture, their distance and 1. Otherwise 0 and 0. [sequence, row, column, 2]."""
        file, centres = self.file[tile.block.sequences], self.centres[tile.block.sequences]
        idx = tile.idx.clamp(min=0)
        row_file = file.gather(1, idx).masked_fill(tile.idx == NONE, NONE)[..., None]
        together = (row_file != NONE) & (row_file == file[:, None, tile.columns]) & tile.visible()
        offsets = centres.take_along_dim(idx[..., None], 1)[:, :, None] - centres[:, None, tile.columns]
        return torch.stack([torch.hypot(*offsets.unbind(3)) * together, together.float()], 3)


class PatchDistances:
    """Accumulates one layer's distances for a batch. The last head is the one that attends evenly."""

    def __init__(self, patches: BatchPatches, heads: int) -> None:
        self.patches = patches
        self.sums, self.rows = patches.centres.new_zeros(2, len(patches.file), heads + 1)

    def add(self, tile: Tile, pooled: Tensor) -> None:
        factors = tile.shared(self.patches.factors)
        by_row = torch.cat([pooled.transpose(1, 2) @ factors, factors.sum(2, keepdim=True)], 2)
        distance, weight = by_row.unbind(3)  # [sequence, row, head]
        self.sums[tile.block.sequences] += torch.where(weight > 0, distance / weight, 0).sum(1)
        self.rows[tile.block.sequences] += (weight > 0).sum(1)

    def records(self) -> Tensor:
        """The distances as [head, sequence, field of DISTANCE], for the sequences that have patches."""
        means = (self.sums / self.rows)[self.patches.with_patches].T
        return torch.stack([means[:-1], means[-1].expand_as(means[:-1])], 2)
