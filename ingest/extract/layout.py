"""A batch's positions as padded arrays, and the tiles in which its word-level weights are made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.extract import pooling
from attnwh.ingest.extract.pooling import Bags, Cells
from attnwh.models.batches import Batch
from attnwh.models.tap.blocks import Block, Visibility
from attnwh.support import Ints

NONE = -1  # stands for NULL among integers, as NaN does among floats
FEWEST_HEADS = 8  # that a tile is sized for: what its heads share takes about as much memory


@dataclass(frozen=True)
class Tile:
    """Some source rows of some sequences, against the positions that they may see, and the tokens under both."""

    block: Block
    rows: slice  # among a sequence's sources
    columns: slice
    sources: Bags
    targets: Bags
    idx: Tensor  # each [sequence, row]: the row's position, and the first and last that it sees
    first: Tensor
    last: Tensor
    causal: bool

    def deltas(self) -> Tensor:
        """dst - src, as [sequence, row, column]."""
        return torch.arange(self.columns.start, self.columns.stop, device=self.idx.device) - self.idx[..., None]

    def seen(self) -> Tensor:
        """Whether a row sees a column, as [sequence, row, column]."""
        column = torch.arange(self.columns.start, self.columns.stop, device=self.idx.device)
        return (self.first[..., None] <= column) & (column <= self.last[..., None])


class Positions:
    """One sequence's positions: which tokens each has, and what it sees."""

    def __init__(self, item: Encoded, *, first: bool) -> None:
        self.length, self.idx, cells = item.alignment.length, item.sources, pooling.targets(item.alignment)
        self.columns = item.alignment.first_row or self.length  # how many are attended to, from the first on
        self.targets = Cells._make(each[cells.bag < self.columns] for each in cells)
        self.tokens = int(self.targets.member.max()) + 1
        every = pooling.sources(cells, first=first)
        kept = np.isin(every.bag, self.idx)
        self.sources = Cells(np.searchsorted(self.idx, every.bag[kept]), every.member[kept], every.share[kept])
        words = sorted((row for row in item.words if row["idx"] is not None), key=lambda row: row["idx"])
        forms: dict[str, int] = {}
        self.form = np.array([NONE if row["special"] else forms.setdefault(row["form"], len(forms)) for row in words])
        self.repeats = np.maximum.accumulate(np.append(NONE, self.form[:-1])) >= self.form
        self.repeats &= self.form != NONE  # whether an earlier word has its form
        self.parent = np.array([NONE if row["parent"] is None else row["parent"] for row in words])
        self.cls = next((row["idx"] for row in words if row["special"] == "cls"), NONE)

    def seen(self, visibility: Visibility) -> tuple[Ints, Ints]:
        """For each source, the first and the last position that it gives weight to."""
        first, last = self._reach(visibility)
        return first, self.idx if visibility.causal else last

    def _reach(self, visibility: Visibility) -> tuple[Ints, Ints]:
        """For each source, the first and the last position that has a token which one of its tokens sees."""
        position, token, _ = self.targets
        earliest, latest = np.full(self.tokens, self.length), np.zeros(self.tokens, int)
        np.minimum.at(earliest, token, position)
        np.maximum.at(latest, token, position)
        low, high = _extents(self.sources)
        earliest, latest = np.minimum.accumulate(earliest[::-1])[::-1], np.maximum.accumulate(latest)
        return earliest[visibility.first(low)], latest[visibility.last(high, self.tokens)]

    def cuts(self, visibility: Visibility, step: int) -> Iterator[tuple[slice, slice, slice, slice]]:
        """Runs of sources that span about `step` tokens: each with its columns, and the tokens of both."""
        (low, high), (left, right), (first, last) = (
            _extents(self.sources),
            _extents(self.targets),
            self._reach(visibility),
        )
        ends, start = np.maximum.accumulate(high), 0
        while start < len(low):
            rows = slice(start, start := max(start + 1, int(np.searchsorted(ends, low[start] + step))))
            columns = _covering(first[rows], last[rows])
            yield rows, columns, _covering(low[rows], high[rows]), _covering(left[columns], right[columns])


def _extents(cells: Cells) -> tuple[Ints, Ints]:
    """Each bag's lowest and highest member."""
    starts = np.flatnonzero(np.diff(cells.bag, prepend=-1))
    return np.minimum.reduceat(cells.member, starts), np.maximum.reduceat(cells.member, starts)


def _covering(low: Ints, high: Ints) -> slice:
    return slice(int(low.min()), int(high.max()) + 1)


class Layout:
    """A batch's sequences side by side, on one device. Arrays are [sequence, source] or [sequence, position]."""

    def __init__(self, batch: Batch, sequences: list[Positions], device: torch.device) -> None:
        self.batch, self.sequences, self.device = batch, sequences, device
        self.whole, self.columns = batch.whole, self.padded([np.array([s.columns]) for s in sequences])
        self.crosses = sequences[0].columns < sequences[0].length  # whether rows and columns are of two texts
        self._shape = max(len(s.idx) for s in sequences), max(s.columns for s in sequences)
        self.idx, self.form = self.padded([s.idx for s in sequences]), self.padded([s.form for s in sequences])
        self.length = self.padded([np.array([s.length]) for s in sequences])
        self.parent = self.padded([s.parent[s.idx] for s in sequences])
        self.repeats = self.padded([s.repeats[s.idx] for s in sequences], 0).bool()
        self.cls = self.padded([np.array([s.cls]) for s in sequences])
        self._sources = self._bags([s.sources for s in sequences], self._shape[0], batch.places)
        self._targets = self._bags([s.targets for s in sequences], self._shape[1], batch.keys)
        # Not functools.cache, whose circle of references would leave every batch's tensors to the collector.
        self._seen, self._tiles = (
            dict[Visibility, tuple[Tensor, Tensor]](),
            dict[tuple[Visibility, int, bool], list[Tile]](),
        )

    def padded(self, rows: list[NDArray[Any]], filler: int = NONE) -> Tensor:
        found = np.full((len(rows), max(map(len, rows))), filler)
        for into, row in zip(found, rows, strict=True):
            into[: len(row)] = row
        return torch.from_numpy(found).to(self.device)

    def _bags(self, sequences: list[Cells], each: int, places: list[slice]) -> Bags:
        placed, width = enumerate(zip(sequences, places, strict=True)), max(place.stop for place in places)
        moved = [Cells(c.bag + n * each, c.member + n * width + place.start, c.share) for n, (c, place) in placed]
        return Bags.of(moved, len(sequences) * each, self.device)

    def seen(self, visibility: Visibility) -> tuple[Tensor, Tensor]:
        """The first and last position that each source sees. A row of padding sees none."""
        if visibility not in self._seen:
            first, last = zip(*(sequence.seen(visibility) for sequence in self.sequences), strict=True)
            self._seen[visibility] = self.padded(list(first), 0), self.padded(list(last))
        return self._seen[visibility]

    def tiles(self, visibility: Visibility, heads: int, whole: bool) -> list[Tile]:
        if (key := (visibility, heads, whole)) not in self._tiles:
            self._tiles[key] = self._cut(*key)
        return self._tiles[key]

    def _cut(self, visibility: Visibility, heads: int, whole: bool) -> list[Tile]:
        """Short sequences go several to a tile, and a long one is cut by rows, unless it must be `whole`."""
        heads = max(heads, FEWEST_HEADS)
        count, keys, tiles = len(self.sequences), self.whole.keys.stop, []
        if (together := Visibility().rows_in_block(heads, keys, self.device) // self.whole.rows.stop) or whole:
            step = count if whole else together
            blocks = (replace(self.whole, sequences=slice(at, min(at + step, count))) for at in range(0, count, step))
            return [self._tile(visibility, block, *(slice(0, size) for size in self._shape)) for block in blocks]
        for n, (sequence, place) in enumerate(zip(self.sequences, self.batch.places, strict=True)):
            for rows, columns, *under in sequence.cuts(visibility, visibility.rows_in_block(heads, keys, self.device)):
                shifted = (slice(cut.start + place.start, cut.stop + place.start) for cut in under)
                tiles.append(self._tile(visibility, Block(slice(n, n + 1), *shifted), rows, columns))
        return tiles

    def _tile(self, visibility: Visibility, block: Block, rows: slice, columns: slice) -> Tile:
        def part(bags: Bags, each: int, cut: slice, width: int, tokens: slice) -> Bags:
            start, last = block.sequences.start, block.sequences.stop - 1
            return bags.part(start * each + cut.start, last * each + cut.stop, start * width + tokens.start)

        sources = part(self._sources, self._shape[0], rows, self.whole.rows.stop, block.rows)
        targets = part(self._targets, self._shape[1], columns, self.whole.keys.stop, block.keys)
        idx, first, last = (each[block.sequences, rows].contiguous() for each in (self.idx, *self.seen(visibility)))
        return Tile(block, rows, columns, sources, targets, idx, first, last, visibility.causal)
