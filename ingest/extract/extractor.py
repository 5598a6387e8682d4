"""From each layer's attention, as the model produces it, to a shard's rows of `attention`, `focus` and the measures."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pyarrow as pa
import torch
from more_itertools import flatten

from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.extract import measures, stored_weights
from attnwh.ingest.extract.attention_kinds import KINDS, Raw
from attnwh.ingest.extract.baselines import Baselines
from attnwh.ingest.extract.layout import Layout, Positions
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.extract.span_totals import Spans, SpanTotals
from attnwh.ingest.extract.spool import Spool
from attnwh.models.batches import Batch
from attnwh.models.network.network import Network
from attnwh.models.tap.passes import Attention, AttentionCallback
from attnwh.schema import Part, tables
from attnwh.schema.heads import parse_layers
from attnwh.schema.table import Table
from attnwh.support import AttnwhError

WHOLE = StorageSettings(precision="float32")  # the weights that a user's measure sees


def attention_to_store(network: Network, settings: ExtractSettings) -> Raw:
    """The kind of attention to store, which knows the heads, by layer."""
    wanted = set(network.named(settings.heads) if settings.heads else network.active) - network.removed
    within = parse_layers(settings.layers, network.anatomy.depth) if settings.layers else network.layers
    heads = {layer: found for layer in within if (found := sorted(head for at, head in wanted if at == layer))}
    if not heads:
        raise AttnwhError(
            "--layers, --heads and --mask together leave no head. Leave one of them out. "
            f"The layers that attend are {', '.join(map(str, network.layers))}."
        )
    return KINDS[settings.kind](network, {layer: [0] for layer in heads} if settings.kind == "rollout" else heads)


class Extractor:
    """Pools and measures each tile where the model made it, and writes them all at the end."""

    def __init__(
        self,
        encoded: dict[int, Encoded],
        network: Network,
        settings: ExtractSettings,
        storage: StorageSettings,
        spool: Spool,
    ) -> None:
        self.encoded, self.storage, self.spool = encoded, storage, spool
        self.kind = attention_to_store(network, settings)
        self.positions = {seq: Positions(item, first=settings.pool == "first") for seq, item in encoded.items()}
        cells = sum(len(own.idx) * own.columns for own in self.positions.values())
        self.size = cells * sum(map(len, self.kind.heads.values()))
        spans = {seq: Spans(item) for seq, item in encoded.items() if item.record.spans}
        self.spans = {seq: own for seq, own in spans.items() if len(own.attending)}
        self.baselines = Baselines(self.positions, {self.kind.visibility(layer) for layer in self.kind.heads})

    def callback_for(self, batch: Batch) -> AttentionCallback:
        """What reads one pass over a batch. It replaces whatever an earlier attempt left of those sequences."""
        self.spool.forget(batch.seqs)
        layout = cache(partial(Layout, batch, [self.positions[seq] for seq in batch.seqs]))  # one for each device
        return lambda layer, attention: self._read(layout(attention.value.device), layer, attention)

    def _read(self, layout: Layout, layer: int, attention: Attention) -> None:
        if (weights := self.kind(layout.batch, layer, attention)) is None:
            return
        seqs, visibility, heads = layout.batch.seqs, self.kind.visibility(layer), len(self.kind.heads[layer])
        loops = measures.loops_for(layout.device, self.size)
        if layer == min(self.kind.heads):
            self.baselines.add(layout, loops)
        measured = measures.Measures(layout, visibility, heads, loops)
        totals = {
            n: SpanTotals(self.spans[seq], heads, layout.device) for n, seq in enumerate(seqs) if seq in self.spans
        }
        for tile in layout.tiles(visibility, heads, self.kind.whole):
            pooled = loops.pool(weights(tile.block), tile)
            measured.add(tile, pooled)
            for n in totals.keys() & range(len(seqs))[tile.block.sequences]:
                totals[n].add(tile, pooled[n - tile.block.sequences.start])
            if self.storage.stored != "none":
                for seq, cells in stored_weights.pack(pooled, tile, layout, self.storage):
                    self.spool.put((tables.ATTENTION.name, layer), seq, cells)
            if self.storage.measure:
                for seq, cells in stored_weights.pack(pooled, tile, layout, WHOLE):
                    self.spool.put((tables.OWN_MEASURES.name, layer), seq, cells)
        records = measured.records(sinks=self.kind.has_sinks(layer), distributions=self.kind.distributions)
        for n, (seq, focus, summary) in enumerate(zip(seqs, *records, strict=True)):
            finite = np.isfinite(focus["received"][:, : self.positions[seq].columns]).all(1)
            if not finite.all():
                why = self.kind.why_not_finite(layer, n, int(finite.argmin()))
                raise AttnwhError(f"{self.encoded[seq].record.origin}: {why}")
            self.spool.put((tables.FOCUS.name, layer), seq, focus[:, : self.positions[seq].length])
            self.spool.put((tables.HEAD_MEASURES.name, layer), seq, summary)
            if n in totals:
                first, last = layout.seen(visibility)
                self.spool.put((tables.SPAN_TOTALS.name, layer), seq, totals[n].records(first[n], last[n]))

    def write(self, part: Part) -> None:
        lengths = {seq: own.length for seq, own in self.positions.items()}
        seqs, sizes = np.array(list(lengths), np.int32), np.array(list(lengths.values()))
        spans = [{"seq": seq, **key} for seq, own in self.spans.items() for key in own.keys]
        keys = {
            tables.FOCUS: pa.table({"seq": np.repeat(seqs, sizes), "idx": stored_weights.ramps(sizes)}),
            tables.HEAD_MEASURES: pa.table({"seq": seqs}),
            tables.SPAN_TOTALS: pa.Table.from_pylist(spans),
        }
        unpack = self._unpacker()

        def write_layer(layer: int) -> None:
            self._write_weights(part, tables.ATTENTION, unpack, layer)
            for table, own in keys.items():
                part.write(table, self._chunks(table, layer, own), layer)

        self._by_layer(write_layer)
        self.kind.write(part)
        self.baselines.write(part)

    def write_unrounded_weights(self, part: Part) -> None:
        """Write the weights that were kept for a user's measures, as `attention`."""
        self._by_layer(partial(self._write_weights, part, tables.OWN_MEASURES, self._unpacker()))

    def _unpacker(self) -> stored_weights.Unpacker:
        sources = {seq: own.idx for seq, own in self.positions.items()}
        lengths = {seq: own.columns for seq, own in self.positions.items()}
        return stored_weights.Unpacker(sources, lengths, self.kind.causal)

    def _by_layer(self, write: Callable[[int], None]) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as writers:
            list(writers.map(write, self.kind.heads))

    def _write_weights(self, part: Part, spooled: Table, unpack: stored_weights.Unpacker, layer: int) -> None:
        parts = self.spool.in_parts((spooled.name, layer), self.kind.heads[layer])
        groups = (
            unpack(head, cells, own) for heads, cells, packed in parts for head, own in zip(heads, packed, strict=True)
        )
        part.write_pages(tables.ATTENTION, flatten(groups), layer)

    def _chunks(self, table: Table, layer: int, keys: pa.Table) -> Iterator[pa.Table]:
        for heads, rows, records in self.spool.in_parts((table.name, layer), self.kind.heads[layer]):
            own = pa.concat_tables([keys.slice(rows.start, len(rows))] * len(heads))
            columns = dict(zip(own.column_names, own.columns, strict=True)) | measures.columns(records.ravel())
            found = pa.table({"head": np.repeat(np.array(heads, np.int32), len(rows)), **columns})
            step = len(rows) if table == tables.FOCUS else len(found)  # so that a query for one head reads no other's
            yield from (found.slice(start, step) for start in range(0, len(found), step))
