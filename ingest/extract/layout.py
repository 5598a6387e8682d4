"""Lays out a batch's positions as padded arrays, and splits its word-level weights into tiles."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.corpus.media.regions import Places
from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.extract import pooling
from attnwh.ingest.extract.pooling import Bags, Cells
from attnwh.models.batches import Batch
from attnwh.models.tap.blocks import Block, Visibility, block_cells
from attnwh.support import Doubles, Ints

NONE = -1  # stands for NULL among integers, as NaN does among floats
# A tile is sized as if it had at least this many heads, since the tensors that its heads share take about that memory.
FEWEST_HEADS = 8
T = TypeVar("T")


class Cache:
    """Holds the tensors that depend on a batch's layout alone, so that only the first layer computes them."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled
        self._results: dict[Hashable, Any] = {}

    def get(self, compute: Callable[[Any], T], of: Any) -> T:
        """Return `compute(of)`. A cache belongs to one tile or layout, which is always the argument `of`."""
        if not self._enabled:
            return compute(of)
        if compute not in self._results:
            self._results[compute] = compute(of)
        result: T = self._results[compute]
        return result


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
    form: Tensor  # [sequence, position]: the same number wherever two words are spelt the same, NONE if special
    widths: Tensor  # [sequence, row]: how many cells `attention` has for the row, starting from position 0
    cells: Ints  # the sum of each sequence's `widths`
    has_all_cells: bool  # whether those cells all lie in the tile. With a window, the hidden ones may not
    looks_ahead: bool  # whether a causal row can have weight above the diagonal, through a token that two words share
    cache: Cache

    def shared(self, compute: Callable[["Tile"], T]) -> T:
        """Return `compute(self)`, which is the same for all heads and layers."""
        return self.cache.get(compute, self)

    def deltas(self) -> Tensor:
        """dst - src, as [sequence, row, column]."""
        return torch.arange(self.columns.start, self.columns.stop, device=self.idx.device) - self.idx[..., None]

    def visible(self) -> Tensor:
        """Whether a row sees a column, as [sequence, row, column]."""
        column = torch.arange(self.columns.start, self.columns.stop, device=self.idx.device)
        return (self.first[..., None] <= column) & (column <= self.last[..., None])


class Patches(NamedTuple):
    """Where a sequence's positions lie in its pictures."""

    file: Ints  # NONE for a position that is no patch, or has no place
    centres: Doubles  # [position, 2], as shares of the picture's diagonal

    @classmethod
    def of(cls, item: Encoded) -> "Patches | None":
        if not any(file.modality == "image" for file in item.alignment.files):
            return None
        places, length = Places(item.words), item.alignment.length
        is_placed = ~np.isnan(places.centres[:, 0])
        if not is_placed.any():
            return None
        diagonals = np.array([math.hypot(*file.size) for file in item.alignment.files])
        idx, of_patches = places.idx[is_placed], places.file[is_placed]
        file, centres = np.full(length, NONE), np.zeros((length, 2))
        file[idx], centres[idx] = of_patches, places.centres[is_placed] / diagonals[of_patches, None]
        return cls(file, centres)


class Positions:
    """One sequence's positions: the tokens of each, and the facts about it that the measures need.

    With `first`, a word attends as its first token does. Otherwise it attends as the mean of its tokens.
    """

    def __init__(self, item: Encoded, *, first: bool) -> None:
        self.length = item.alignment.length
        self.idx = item.sources  # the positions whose rows are kept
        self.has_all_rows = len(self.idx) == self.length - item.alignment.first_row
        # How many positions are attended to. That is all of them, except in cross-attention, where it is the encoder's.
        self.columns = item.alignment.first_row or self.length

        cells = pooling.target_cells(item.alignment)
        self.targets = Cells._make(array[cells.bag < self.columns] for array in cells)
        self.tokens = int(self.targets.member.max()) + 1
        # Whether a position has a token that does not come before all those of the next position.
        self.shares_tokens = bool((np.diff(cells.member) <= 0).any())
        all_rows = pooling.source_cells(cells, first=first)
        kept = np.isin(all_rows.bag, self.idx)
        self.sources = Cells(np.searchsorted(self.idx, all_rows.bag[kept]), all_rows.member[kept], all_rows.share[kept])

        words = sorted((row for row in item.words if row["idx"] is not None), key=lambda row: row["idx"])
        # Forms are numbered in order of first appearance, so a word repeats an earlier one unless its number is new.
        # A patch or a frame has no form, and repeats nothing.
        forms: dict[str | int, int] = {}
        spellings = (None if row["special"] else row["idx"] if row["form"] is None else row["form"] for row in words)
        self.form = np.array([NONE if form is None else forms.setdefault(form, len(forms)) for form in spellings])
        highest_before = np.maximum.accumulate(np.append(NONE, self.form[:-1]))
        self.repeats = (highest_before >= self.form) & (self.form != NONE)
        self.parent = np.array([NONE if row["parent"] is None else row["parent"] for row in words])
        self.cls = next((row["idx"] for row in words if row["special"] == "cls"), NONE)
        # The share of a sound's frames that are padding. They are all one position.
        padding = (row["tokens"] for row in words if row["modality"] == "audio" and row["special"])
        self.padding_share = sum(padding) / self.tokens
        self._last_seen = np.array(item.alignment.last_seen_tokens or [], int)
        self.patches = Patches.of(item) if self.has_all_rows and item.alignment.files else None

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
        last = self._last_seen[last_token] if visibility.ends_by_token else visibility.last(last_token, self.tokens)
        return earliest[visibility.first(first_token)], latest[last]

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
    """The `Positions` of a batch's sequences, as padded tensors [sequence, source or position] on one device.

    It is built before the batch runs, so that no layer has to upload anything or visit the sequences one by one.
    """

    def __init__(self, batch: Batch, sequences: list[Positions], device: torch.device) -> None:
        self.batch, self.sequences, self.device = batch, sequences, device
        self.full_block = batch.whole
        self.is_cross_attention = sequences[0].columns < sequences[0].length
        self.has_patches = any(sequence.patches for sequence in sequences)
        self.seqs, self.lengths = np.array(batch.seqs), np.array([s.length for s in sequences])
        self._columns, self._idx = np.array([[s.columns] for s in sequences]), _padded([s.idx for s in sequences])
        self.seqs_on_device = self.upload(self.seqs[:, None])
        self.columns = self.upload(self._columns)
        self.lengths_on_device = self.upload(self.lengths[:, None])
        self.cls = self.upload(np.array([[s.cls] for s in sequences]))
        self.idx = self.upload(self._idx)
        self.form = self.upload(_padded([s.form for s in sequences]))
        self.parent = self.upload(_padded([s.parent[s.idx] for s in sequences]))
        self.repeats = self.upload(_padded([s.repeats[s.idx] for s in sequences], 0)).bool()
        # Where the real positions are in a flattened tensor [sequence, position].
        self.unpadded = self.upload(np.flatnonzero(np.arange(self.lengths.max()) < self.lengths[:, None]))
        self.row_tokens, self.key_tokens = (self.upload(_mask(places)) for places in (batch.places, batch.keys))
        self._shares_tokens = np.array([s.shares_tokens for s in sequences])
        self._most_rows = max(len(s.idx) for s in sequences)
        self._most_columns = max(s.columns for s in sequences)
        self.used_block = replace(self.full_block, rows=self._tokens_of_kept_rows())
        sources, targets = [s.sources for s in sequences], [s.targets for s in sequences]
        self._sources = self._join_bags(sources, self._most_rows, batch.places, self.used_block.rows)
        self._targets = self._join_bags(targets, self._most_columns, batch.keys, self.used_block.keys)
        # These caches are plain dicts. functools.cache would make a reference cycle, and each batch's tensors would
        # then stay in memory until the garbage collector ran.
        self._visible_ranges: dict[Visibility, tuple[Tensor, Tensor]] = {}
        self._tiles: dict[tuple[Visibility, int, bool], list[Tile]] = {}
        self._cache = Cache()

    def upload(self, array: NDArray[Any]) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def shared(self, compute: Callable[["Layout"], T]) -> T:
        """Return `compute(self)`, which is the same for all heads and layers."""
        return self._cache.get(compute, self)

    def _tokens_of_kept_rows(self) -> slice:
        """The range of the padded batch's tokens whose weights are needed. No others are computed."""
        if all(sequence.has_all_rows for sequence in self.sequences):
            return self.full_block.rows
        placed = zip(self.sequences, self.batch.places, strict=True)
        tokens = np.concatenate([sequence.sources.member + place.start for sequence, place in placed])
        return _covering(tokens, tokens)

    def _join_bags(self, sequences: list[Cells], bags_each: int, places: list[slice], used: slice) -> Bags:
        """Join the sequences' bags, numbering bags and the `used` tokens across the whole padded batch."""
        tokens_each = used.stop - used.start
        shifted = [
            Cells(cells.bag + n * bags_each, cells.member + n * tokens_each + place.start - used.start, cells.share)
            for n, (cells, place) in enumerate(zip(sequences, places, strict=True))
        ]
        return Bags.of(shifted, len(sequences) * bags_each, self.device)

    def visible_range(self, visibility: Visibility) -> tuple[Tensor, Tensor]:
        """The first and the last position that each source sees. A row of padding gets an empty range."""
        if visibility not in self._visible_ranges:
            first, last = zip(*(sequence.visible_range(visibility) for sequence in self.sequences), strict=True)
            self._visible_ranges[visibility] = self.upload(_padded(first, 0)), self.upload(_padded(last))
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
        used_rows = self.used_block.rows.stop - self.used_block.rows.start
        per_tile = count if single else Visibility().rows_in_block(heads, keys, self.device) // used_rows
        tiles = []
        if per_tile:
            for start in range(0, count, per_tile):
                block = replace(self.used_block, sequences=slice(start, min(start + per_tile, count)))
                tiles.append(self._tile(visibility, block, slice(0, self._most_rows), slice(0, self._most_columns)))
            return tiles
        step = visibility.rows_in_block(heads, keys, self.device)
        for n, (sequence, place) in enumerate(zip(self.sequences, self.batch.places, strict=True)):
            for rows, columns, row_tokens, column_tokens in sequence.split_rows(visibility, step):
                block = Block(slice(n, n + 1), _shifted(row_tokens, place.start), _shifted(column_tokens, place.start))
                tiles.append(self._tile(visibility, block, rows, columns))
        return tiles

    def _tile(self, visibility: Visibility, block: Block, rows: slice, columns: slice) -> Tile:
        def select(bags: Bags, bags_each: int, wanted: slice, used: slice, tokens: slice) -> Bags:
            start, end = block.sequences.start, block.sequences.stop - 1
            base = start * (used.stop - used.start) + tokens.start - used.start
            return bags.select(start * bags_each + wanted.start, end * bags_each + wanted.stop, base)

        sources = select(self._sources, self._most_rows, rows, self.used_block.rows, block.rows)
        targets = select(self._targets, self._most_columns, columns, self.used_block.keys, block.keys)
        by_source = (self.idx, *self.visible_range(visibility))
        idx, first, last = (tensor[block.sequences, rows].contiguous() for tensor in by_source)
        sequences = block.sequences
        host_widths = _widths(self._idx[sequences, rows], self._columns[sequences], visibility.causal)
        # The caches of all a batch's tiles together may take about as much memory as one tile's weights.
        batch_cells = len(self.sequences) * self._most_rows * self._most_columns
        return Tile(
            block=block,
            rows=rows,
            columns=columns,
            sources=sources,
            targets=targets,
            idx=idx,
            first=first,
            last=last,
            form=self.form[sequences],
            widths=_widths(idx, self.columns[sequences], visibility.causal),
            cells=host_widths.sum(1),
            has_all_cells=columns.start == 0 and columns.stop >= host_widths.max(),
            looks_ahead=visibility.causal and bool(self._shares_tokens[sequences].any()),
            cache=Cache(enabled=batch_cells * FEWEST_HEADS <= block_cells(self.device)),
        )


def _widths(idx: Any, columns: Any, causal: bool) -> Any:
    """How many cells `attention` has for each row, given as arrays or as tensors. A row of padding has none."""
    return idx + 1 if causal else columns * (idx != NONE)


def _padded(rows: Sequence[NDArray[Any]], filler: int = NONE) -> Ints:
    lengths = np.array([row.size for row in rows])
    padded = np.full((len(rows), lengths.max()), filler)
    padded[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(rows)
    return padded


def _mask(places: list[slice]) -> NDArray[np.bool_]:
    """Mark each sequence's tokens in its padded row, as [sequence, token]."""
    starts, stops = np.array([(place.start, place.stop) for place in places]).T[..., None]
    tokens = np.arange(stops.max())
    return np.asarray((starts <= tokens) & (tokens < stops))


def _shifted(tokens: slice, offset: int) -> slice:
    return slice(tokens.start + offset, tokens.stop + offset)
