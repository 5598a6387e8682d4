"""Lays out a batch's positions as padded arrays, and splits its word-level weights into tiles."""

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
# A tile is sized as if it had at least this many heads, since the tensors that its heads share take about that memory.
FEWEST_HEADS = 8


@dataclass(frozen=True)
class Tile:
    """A rectangle of word-level weights: some rows of some sequences, and the columns that those rows may see."""

    block: Block  # the token-level weights that are pooled into this tile
    rows: slice  # of a sequence's sources
    columns: slice  # of a sequence's positions
    sources: Bags  # the tokens of each row
    targets: Bags  # the tokens of each column
    idx: Tensor  # [sequence, row]: the row's position
    first: Tensor  # [sequence, row]: the first position that the row sees
    last: Tensor  # [sequence, row]: the last position that the row sees
    causal: bool

    def deltas(self) -> Tensor:
        """dst - src, as [sequence, row, column]."""
        return torch.arange(self.columns.start, self.columns.stop, device=self.idx.device) - self.idx[..., None]

    def visible(self) -> Tensor:
        """Whether a row sees a column, as [sequence, row, column]."""
        column = torch.arange(self.columns.start, self.columns.stop, device=self.idx.device)
        return (self.first[..., None] <= column) & (column <= self.last[..., None])


class Positions:
    """One sequence's positions: the tokens of each, and the facts about it that the measures need.

    With `first`, a word attends as its first token does. Otherwise it attends as the mean of its tokens.
    """

    def __init__(self, item: Encoded, *, first: bool) -> None:
        self.length = item.alignment.length
        self.idx = item.sources  # the positions whose rows are kept
        # How many positions are attended to. That is all of them, except in cross-attention, where it is the encoder's.
        self.columns = item.alignment.first_row or self.length

        cells = pooling.target_cells(item.alignment)
        self.targets = Cells._make(array[cells.bag < self.columns] for array in cells)
        self.tokens = int(self.targets.member.max()) + 1
        all_rows = pooling.source_cells(cells, first=first)
        kept = np.isin(all_rows.bag, self.idx)
        self.sources = Cells(np.searchsorted(self.idx, all_rows.bag[kept]), all_rows.member[kept], all_rows.share[kept])

        words = sorted((row for row in item.words if row["idx"] is not None), key=lambda row: row["idx"])
        # Forms are numbered in order of first appearance, so a word repeats an earlier one unless its number is new.
        forms: dict[str, int] = {}
        self.form = np.array([NONE if row["special"] else forms.setdefault(row["form"], len(forms)) for row in words])
        highest_before = np.maximum.accumulate(np.append(NONE, self.form[:-1]))
        self.repeats = (highest_before >= self.form) & (self.form != NONE)
        self.parent = np.array([NONE if row["parent"] is None else row["parent"] for row in words])
        self.cls = next((row["idx"] for row in words if row["special"] == "cls"), NONE)

    def visible_range(self, visibility: Visibility) -> tuple[Ints, Ints]:
        """For each source, the first and the last position that it can give weight to."""
        first, last = self._range_by_tokens(visibility)
        return first, self.idx if visibility.causal else last

    def _range_by_tokens(self, visibility: Visibility) -> tuple[Ints, Ints]:
        """For each source, the first and the last position with a token that one of the source's tokens sees.

        In a causal model this can lie beyond the source, if the source shares a token with the next word.
        """
        position, token, _ = self.targets
        earliest, latest = np.full(self.tokens, self.length), np.zeros(self.tokens, int)
        np.minimum.at(earliest, token, position)
        np.maximum.at(latest, token, position)
        earliest, latest = np.minimum.accumulate(earliest[::-1])[::-1], np.maximum.accumulate(latest)
        first_token, last_token = _member_ranges(self.sources)
        return earliest[visibility.first(first_token)], latest[visibility.last(last_token, self.tokens)]

    def split_rows(self, visibility: Visibility, step: int) -> Iterator[tuple[slice, slice, slice, slice]]:
        """Split the sources into groups of about `step` tokens.

        For each group this yields its rows, the columns that they see, the rows' tokens and the columns' tokens.
        """
        row_low, row_high = _member_ranges(self.sources)
        column_low, column_high = _member_ranges(self.targets)
        first, last = self._range_by_tokens(visibility)
        ends = np.maximum.accumulate(row_high)
        start = 0
        while start < len(row_low):
            stop = max(start + 1, int(np.searchsorted(ends, row_low[start] + step)))
            rows = slice(start, stop)
            columns = _covering(first[rows], last[rows])
            row_tokens = _covering(row_low[rows], row_high[rows])
            column_tokens = _covering(column_low[columns], column_high[columns])
            yield rows, columns, row_tokens, column_tokens
            start = stop


def _member_ranges(cells: Cells) -> tuple[Ints, Ints]:
    """Each bag's lowest and highest member."""
    starts = np.flatnonzero(np.diff(cells.bag, prepend=-1))
    return np.minimum.reduceat(cells.member, starts), np.maximum.reduceat(cells.member, starts)


def _covering(low: Ints, high: Ints) -> slice:
    """The shortest slice that contains all the inclusive ranges from `low` to `high`."""
    return slice(int(low.min()), int(high.max()) + 1)


class Layout:
    """The `Positions` of a batch's sequences, as padded tensors [sequence, source or position] on one device."""

    def __init__(self, batch: Batch, sequences: list[Positions], device: torch.device) -> None:
        self.batch, self.sequences, self.device = batch, sequences, device
        self.full_block = batch.whole
        self.is_cross_attention = sequences[0].columns < sequences[0].length
        self.columns = self._padded([np.array([s.columns]) for s in sequences])
        self.length = self._padded([np.array([s.length]) for s in sequences])
        self.cls = self._padded([np.array([s.cls]) for s in sequences])
        self.idx = self._padded([s.idx for s in sequences])
        self.form = self._padded([s.form for s in sequences])
        self.parent = self._padded([s.parent[s.idx] for s in sequences])
        self.repeats = self._padded([s.repeats[s.idx] for s in sequences], 0).bool()
        self._most_rows = max(len(s.idx) for s in sequences)
        self._most_columns = max(s.columns for s in sequences)
        self._sources = self._join_bags([s.sources for s in sequences], self._most_rows, batch.places)
        self._targets = self._join_bags([s.targets for s in sequences], self._most_columns, batch.keys)
        # These caches are plain dicts. functools.cache would make a reference cycle, and each batch's tensors would
        # then stay in memory until the garbage collector ran.
        self._visible_ranges: dict[Visibility, tuple[Tensor, Tensor]] = {}
        self._tiles: dict[tuple[Visibility, int, bool], list[Tile]] = {}

    def _padded(self, rows: list[NDArray[Any]], filler: int = NONE) -> Tensor:
        padded = np.full((len(rows), max(map(len, rows))), filler)
        for into, row in zip(padded, rows, strict=True):
            into[: len(row)] = row
        return torch.from_numpy(padded).to(self.device)

    def _join_bags(self, sequences: list[Cells], bags_each: int, places: list[slice]) -> Bags:
        """Join the sequences' bags, numbering bags and tokens across the whole padded batch."""
        tokens_each = max(place.stop for place in places)
        shifted = [
            Cells(cells.bag + n * bags_each, cells.member + n * tokens_each + place.start, cells.share)
            for n, (cells, place) in enumerate(zip(sequences, places, strict=True))
        ]
        return Bags.of(shifted, len(sequences) * bags_each, self.device)

    def visible_range(self, visibility: Visibility) -> tuple[Tensor, Tensor]:
        """The first and the last position that each source sees. A row of padding gets an empty range."""
        if visibility not in self._visible_ranges:
            first, last = zip(*(sequence.visible_range(visibility) for sequence in self.sequences), strict=True)
            self._visible_ranges[visibility] = self._padded(list(first), 0), self._padded(list(last))
        return self._visible_ranges[visibility]

    def tiles(self, visibility: Visibility, heads: int, *, single: bool = False) -> list[Tile]:
        """The tiles that cover the batch. With `single`, the whole batch is one tile, however large."""
        key = (visibility, heads, single)
        if key not in self._tiles:
            self._tiles[key] = self._make_tiles(*key)
        return self._tiles[key]

    def _make_tiles(self, visibility: Visibility, heads: int, single: bool) -> list[Tile]:
        """Several short sequences share a tile, and a long sequence is split by rows into several tiles."""
        heads = max(heads, FEWEST_HEADS)
        count, keys = len(self.sequences), self.full_block.keys.stop
        per_tile = (
            count if single else Visibility().rows_in_block(heads, keys, self.device) // self.full_block.rows.stop
        )
        tiles = []
        if per_tile:
            for start in range(0, count, per_tile):
                block = replace(self.full_block, sequences=slice(start, min(start + per_tile, count)))
                tiles.append(self._tile(visibility, block, slice(0, self._most_rows), slice(0, self._most_columns)))
            return tiles
        step = visibility.rows_in_block(heads, keys, self.device)
        for n, (sequence, place) in enumerate(zip(self.sequences, self.batch.places, strict=True)):
            for rows, columns, row_tokens, column_tokens in sequence.split_rows(visibility, step):
                block = Block(slice(n, n + 1), _shifted(row_tokens, place.start), _shifted(column_tokens, place.start))
                tiles.append(self._tile(visibility, block, rows, columns))
        return tiles

    def _tile(self, visibility: Visibility, block: Block, rows: slice, columns: slice) -> Tile:
        def select(bags: Bags, bags_each: int, wanted: slice, tokens_each: int, tokens: slice) -> Bags:
            start, end = block.sequences.start, block.sequences.stop - 1
            base = start * tokens_each + tokens.start
            return bags.select(start * bags_each + wanted.start, end * bags_each + wanted.stop, base)

        sources = select(self._sources, self._most_rows, rows, self.full_block.rows.stop, block.rows)
        targets = select(self._targets, self._most_columns, columns, self.full_block.keys.stop, block.keys)
        by_source = (self.idx, *self.visible_range(visibility))
        idx, first, last = (tensor[block.sequences, rows].contiguous() for tensor in by_source)
        return Tile(block, rows, columns, sources, targets, idx, first, last, visibility.causal)


def _shifted(tokens: slice, offset: int) -> slice:
    return slice(tokens.start + offset, tokens.stop + offset)
