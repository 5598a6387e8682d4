"""Computes the rows of `span_totals`, the attention between a sequence's spans, tile by tile."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.encode.sources import SpanKey, span_positions
from attnwh.ingest.extract.layout import NONE, Layout, Tile
from attnwh.ingest.extract.pooling import Bags, Cells
from attnwh.ingest.extract.summaries.measures import as_records
from attnwh.models.tap.blocks import Visibility
from attnwh.support import Ints, Row

# A sequence with more span names than this, as when each word has its own, gets no stored totals. The views then
# compute them from the stored weights.
MOST_NAMES = 64
TOTAL = np.dtype([("attention", np.float32), ("lookback", np.float32), ("top_place", np.int32)])


class Spans:
    """The positions that one sequence's spans cover.

    The spans that share a name attend together. They are attended to both together and one by one.
    """

    def __init__(self, item: Encoded) -> None:
        covered = span_positions(item.record.spans, item.regions, item.words)
        singles = {key: idx for key, idx in covered.items() if len(idx)}
        self.names = list(dict.fromkeys(key.name for key in singles))
        if len(self.names) > MOST_NAMES:
            self.names, singles = [], {}
        # Whether a position, or a source, lies in a span of that name.
        self.by_position = np.zeros((item.alignment.length, len(self.names)), bool)
        for key, idx in singles.items():
            self.by_position[idx, self.names.index(key.name)] = True
        self.places = [row["idx"] for row in item.words if row.get("file") is not None] if item.regions else []
        self.by_source = self.by_position[item.sources]

        # In cross-attention, the positions before `first_row` are attended to, and the others attend.
        first_row = item.alignment.first_row
        if first_row > 0:
            singles = {key: idx for key, idx in singles.items() if idx.min() < first_row}
        self.singles = singles

        # `attended` and `attending` are indices into `names`. A name attends if all its rows are kept, or, where
        # `cuts_spans` allows it, if some are.
        self.attended = [at for at, name in enumerate(self.names) if any(key.name == name for key in singles)]
        kept_rows, all_rows = self.by_source.sum(0), self.by_position[first_row:].sum(0)
        attends = (kept_rows > 0) & (item.cuts_spans | (kept_rows == all_rows))
        self.attending = np.flatnonzero(attends & bool(singles))

        # The positions of each attended name, and then of each single span.
        self.targets = [*(np.flatnonzero(self.by_position[:, at]) for at in self.attended), *singles.values()]

    @property
    def keys(self) -> list[Row]:
        """The key columns of the sequence's rows of `span_totals`, in the order of `SpanTotals.records`."""
        targets = [*(SpanKey(self.names[at], None, None, None) for at in self.attended), *self.singles]
        return [
            {"src_span": self.names[source], "dst_span": name, "dst_start": start, "dst_end": end, "dst_region": region}
            for source in self.attending
            for name, start, end, region in targets
        ]


@dataclass(frozen=True)
class _AttendingRows:
    """The rows of a batch that lie in an attending span. `name` is an index into each sequence's `Spans.names`."""

    name: int
    sequence: Tensor
    row: Tensor
    by_sequence: Bags  # sums a value of these rows for each sequence


class BatchSpans:
    """The `Spans` of a batch's sequences, as padded tensors on the layout's device. A sequence may have none."""

    def __init__(self, layout: Layout, of_sequences: list[Spans | None]) -> None:
        self.layout = layout
        given = {n: spans for n, spans in enumerate(of_sequences) if spans}
        names = max(len(spans.names) for spans in given.values())
        by_position = np.zeros((*layout.form.shape, names), np.float32)
        by_source = np.zeros((*layout.idx.shape, names), np.float32)
        attends = np.zeros((len(of_sequences), 1, names), bool)
        is_place = np.zeros(layout.form.shape, bool)  # whether a position is a patch or a frame
        self.counts: Ints = np.zeros(len(of_sequences), int)  # of each sequence's keys
        targets: list[Ints] = []  # positions, numbered across the whole padded batch
        keys = []
        for n, spans in given.items():
            by_position[n, : len(spans.by_position), : len(spans.names)] = spans.by_position
            by_source[n, : len(spans.by_source), : len(spans.names)] = spans.by_source
            attends[n, 0, spans.attending] = True
            is_place[n, spans.places] = True
            source = np.repeat(spans.attending, len(spans.targets))
            target = np.tile(np.arange(len(spans.targets)), len(spans.attending))
            # A target that is a whole name has a lookback. In self-attention, its number is then that of its name.
            is_name = (target < len(spans.attended)) & (not layout.is_cross_attention)
            keys.append([np.full(len(source), n), source, len(targets) + target, np.where(is_name, target, names)])
            targets += [n * by_position.shape[1] + idx for idx in spans.targets]
            self.counts[n] = len(source)
        self.by_position, self.by_source = layout.upload(by_position), layout.upload(by_source)
        self.is_place = layout.upload(is_place) if is_place.any() else None
        self.targets = _bags(np.concatenate(targets), np.array([len(idx) for idx in targets]), layout)
        # For each key: its sequence, its attending name, its bag in `targets`, and its attended name or `names`.
        self.sequence, self.source, self.target, self.target_name = layout.upload(np.concatenate(keys, axis=1))
        self.rows_of_source = self.by_source.sum(1)[self.sequence, self.source]
        self.sizes = self.by_position.sum(1)
        is_attending = by_source * attends
        attending_names = np.flatnonzero(attends.any(0)).tolist()
        self.attending = [self._attending_rows(name, is_attending[..., name]) for name in attending_names]
        self._count_before = torch.nn.functional.pad(self.by_position.cumsum(1), (0, 0, 1, 0))
        self._visible: dict[Visibility, Tensor] = {}

    def _attending_rows(self, name: int, is_inside: NDArray[np.float32]) -> _AttendingRows:
        sequence, row = np.nonzero(is_inside)
        bags = _bags(np.arange(len(row)), np.bincount(sequence, minlength=len(is_inside)), self.layout)
        return _AttendingRows(name, self.layout.upload(sequence), self.layout.upload(row), bags)

    def visible(self, visibility: Visibility) -> Tensor:
        """How many of each name's positions each source sees, as [sequence, source, name]."""
        if visibility not in self._visible:
            first, last = (ends[..., None].expand_as(self.by_source) for ends in self.layout.visible_range(visibility))
            self._visible[visibility] = self._count_before.gather(1, last + 1) - self._count_before.gather(1, first)
        return self._visible[visibility]


def _bags(members: Ints, sizes: Ints, layout: Layout) -> Bags:
    """Divide members into consecutive bags of these sizes, to be summed without weights."""
    cells = Cells(np.repeat(np.arange(len(sizes)), sizes), members, np.ones(len(members), np.float32))
    return Bags.of([cells], len(sizes), layout.device)


class SpanTotals:
    """Accumulates one layer's totals for a batch."""

    def __init__(self, spans: BatchSpans, heads: int) -> None:
        self.spans = spans
        (count, sources, names), positions = spans.by_source.shape, spans.by_position.shape[1]
        self.to_name = spans.by_source.new_zeros(count, sources, heads, names)
        self.from_name = spans.by_source.new_zeros(count, positions, heads, names)

    def add(self, tile: Tile, pooled: Tensor) -> None:
        rows, columns = (tile.block.sequences, tile.rows), (tile.block.sequences, tile.columns)
        self.to_name[rows] = torch.einsum("shrc,scn->srhn", pooled, self.spans.by_position[columns])
        self.from_name[columns] += torch.einsum("shrc,srn->schn", pooled, self.spans.by_source[rows])

    def records(self, visibility: Visibility) -> Tensor:
        """The totals as [head, key, field of TOTAL], with the sequences one after another."""
        spans = self.spans
        by_target = spans.targets.sums(self.from_name.flatten(0, 1))  # [target, head, attending name]
        attention = by_target[spans.target, :, spans.source] / spans.rows_of_source[:, None]
        lookback = self._lookback(visibility)[spans.sequence, spans.source, :, spans.target_name]
        return as_records({"attention": attention.T, "lookback": lookback.T, "top_place": self._top_places().T}, TOTAL)

    def _top_places(self) -> Tensor:
        """The patch or frame that each key's attending span attends to most, as [key, head]."""
        spans = self.spans
        if spans.is_place is None:
            return torch.full((len(spans.sequence), self.from_name.shape[2]), NONE, device=self.from_name.device)
        weight, idx = torch.where(spans.is_place[..., None, None], self.from_name, -torch.inf).max(1)
        # A span that sees no patch at all, as before the picture in a causal model, has none.
        tops: Tensor = torch.where(weight.isfinite() & (weight != 0), idx, NONE)
        return tops[spans.sequence, :, spans.source]

    def _lookback(self, visibility: Visibility) -> Tensor:
        """The lookback ratio (Chuang et al. 2024), as [sequence, attending name, head, attended name].

        One more attended name at the end is NaN throughout, for the keys that have no lookback.
        """
        spans = self.spans
        count, _, heads, names = self.to_name.shape
        lookback = self.to_name.new_full((count, names, heads, names + 1), torch.nan)
        if spans.layout.is_cross_attention:
            return lookback
        for rows in spans.attending:
            to_name = self.to_name[rows.sequence, rows.row]
            mean_on_target = to_name / spans.sizes[rows.sequence, None]
            visible = spans.visible(visibility)[rows.sequence, rows.row, rows.name]
            mean_on_itself = to_name[..., rows.name, None] / visible[:, None, None]
            ratios = mean_on_target / (mean_on_target + mean_on_itself)
            is_defined = ~ratios.isnan()
            totals = rows.by_sequence.sums(torch.where(is_defined, ratios, 0))
            lookback[:, rows.name, :, :names] = totals / rows.by_sequence.sums(is_defined.float())
        return lookback
