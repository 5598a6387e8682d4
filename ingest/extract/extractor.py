"""Turns each layer's attention, as the model produces it, into a shard's rows of `attention`, `focus` and the rest."""

from collections.abc import Callable, Collection, Iterator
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
from attnwh.schema import PartWriter, tables
from attnwh.schema.heads import Head, parse_layers
from attnwh.schema.table import Table
from attnwh.support import AttnwhError

UNROUNDED = StorageSettings(precision="float32")  # a user's --measure sees every weight, unrounded


def attention_to_store(network: Network, settings: ExtractSettings) -> Raw:
    """The --kind of attention to store, set up with the heads that --layers, --heads and --mask leave."""
    wanted = set(network.named(settings.heads) if settings.heads else network.active) - network.removed
    return KINDS[settings.kind](network, heads_to_store(wanted, network.layers, network.anatomy.depth, settings))


def heads_to_store(
    wanted: Collection[Head], attending: Collection[int], depth: int, settings: ExtractSettings
) -> dict[int, list[int]]:
    """Return those of the `wanted` heads that lie in --layers, by layer. Rollout stores each layer as head 0."""
    layers = parse_layers(settings.layers, depth) if settings.layers else attending
    by_layer = {layer: sorted(head for at, head in wanted if at == layer) for layer in layers}
    by_layer = {layer: heads for layer, heads in by_layer.items() if heads}
    if not by_layer:
        raise AttnwhError(
            "--layers, --heads and --mask together leave no head to store. Change or leave out one of them. "
            f"The layers that attend are {', '.join(map(str, attending))}."
        )
    return {layer: [0] for layer in by_layer} if settings.kind == "rollout" else by_layer


class Extractor:
    """Extracts one shard's rows.

    While the model runs, each tile is pooled and measured on the model's device, and the results go to the spool.
    When all batches are done, `write` turns the spool into the shard's files.
    """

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
        weights_per_head = sum(len(sequence.idx) * sequence.columns for sequence in self.positions.values())
        self.weight_count = weights_per_head * sum(map(len, self.kind.heads.values()))
        all_spans = {seq: Spans(item) for seq, item in encoded.items() if item.record.spans}
        self.spans = {seq: spans for seq, spans in all_spans.items() if len(spans.attending)}
        self.baselines = Baselines(self.positions, {self.kind.visibility(layer) for layer in self.kind.heads})

    def callback_for(self, batch: Batch) -> AttentionCallback:
        """The callback for one forward pass over a batch.

        Anything that a failed attempt left of the batch's sequences is discarded, so a batch can be retried.
        """
        self.spool.forget(batch.seqs)
        # A model's layers may be on several devices, and each device needs its own layout.
        layout_on = cache(partial(Layout, batch, [self.positions[seq] for seq in batch.seqs]))
        return lambda layer, attention: self._extract_layer(layout_on(attention.value.device), layer, attention)

    def _extract_layer(self, layout: Layout, layer: int, attention: Attention) -> None:
        weights = self.kind(layout.batch, layer, attention)
        if weights is None:
            return
        seqs, visibility, heads = layout.batch.seqs, self.kind.visibility(layer), len(self.kind.heads[layer])
        kernels = measures.fastest_kernels(layout.device, self.weight_count)
        if layer == min(self.kind.heads):
            self.baselines.add(layout, kernels)
        measured = measures.Measures(layout, visibility, heads, kernels)
        totals = {  # by the sequence's index in the batch
            n: SpanTotals(self.spans[seq], heads, layout.device) for n, seq in enumerate(seqs) if seq in self.spans
        }
        for tile in layout.tiles(visibility, heads, single=self.kind.whole):
            pooled = kernels.pool(weights(tile.block), tile)
            measured.add(tile, pooled)
            in_tile = range(len(seqs))[tile.block.sequences]
            for n in totals.keys() & in_tile:
                totals[n].add(tile, pooled[n - in_tile.start])
            if self.storage.stored != "none":
                for seq, cells in stored_weights.pack(pooled, tile, layout, self.storage):
                    self.spool.put((tables.ATTENTION.name, layer), seq, cells)
            if self.storage.measure:
                for seq, cells in stored_weights.pack(pooled, tile, layout, UNROUNDED):
                    self.spool.put((tables.OWN_MEASURES.name, layer), seq, cells)
        records = measured.records(sinks=self.kind.has_sinks(layer), distributions=self.kind.distributions)
        for n, (seq, focus, summary) in enumerate(zip(seqs, *records, strict=True)):
            # A weight that is not finite makes its column's sum not finite too.
            finite = np.isfinite(focus["received"][:, : self.positions[seq].columns]).all(1)
            if not finite.all():
                why = self.kind.why_not_finite(layer, n, int(finite.argmin()))
                raise AttnwhError(f"{self.encoded[seq].record.origin}: {why}")
            self.spool.put((tables.FOCUS.name, layer), seq, focus[:, : self.positions[seq].length])
            self.spool.put((tables.HEAD_MEASURES.name, layer), seq, summary)
            if n in totals:
                first, last = layout.visible_range(visibility)
                self.spool.put((tables.SPAN_TOTALS.name, layer), seq, totals[n].records(first[n], last[n]))

    def write(self, part: PartWriter) -> None:
        seqs = np.array(list(self.positions), np.int32)
        lengths = np.array([sequence.length for sequence in self.positions.values()])
        span_keys = [{"seq": seq, **key} for seq, spans in self.spans.items() for key in spans.keys]
        keys_by_table = {  # the key columns of one head's rows
            tables.FOCUS: pa.table(
                {"seq": np.repeat(seqs, lengths), "idx": stored_weights.concatenated_ranges(lengths)}
            ),
            tables.HEAD_MEASURES: pa.table({"seq": seqs}),
            tables.SPAN_TOTALS: pa.Table.from_pylist(span_keys),
        }
        unpack = self._unpacker()

        def write_layer(layer: int) -> None:
            self._write_weights(part, tables.ATTENTION, unpack, layer)
            for table, keys in keys_by_table.items():
                part.write(table, self._row_groups(table, layer, keys), layer)

        self._for_each_layer(write_layer)
        self.kind.write(part)
        self.baselines.write(part)

    def write_unrounded_weights(self, part: PartWriter) -> None:
        """Write the weights that were spooled for --measure, as the table `attention` of a temporary part."""
        self._for_each_layer(partial(self._write_weights, part, tables.OWN_MEASURES, self._unpacker()))

    def _unpacker(self) -> stored_weights.Unpacker:
        sources = {seq: sequence.idx for seq, sequence in self.positions.items()}
        lengths = {seq: sequence.columns for seq, sequence in self.positions.items()}
        return stored_weights.Unpacker(sources, lengths, self.kind.causal)

    def _for_each_layer(self, write: Callable[[int], None]) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as writers:
            list(writers.map(write, self.kind.heads))

    def _write_weights(self, part: PartWriter, spooled_as: Table, unpack: stored_weights.Unpacker, layer: int) -> None:
        row_groups = (
            unpack(head, cells, weights)
            for heads, cells, packed in self.spool.read_chunks((spooled_as.name, layer), self.kind.heads[layer])
            for head, weights in zip(heads, packed, strict=True)
        )
        part.write_pages(tables.ATTENTION, flatten(row_groups), layer)

    def _row_groups(self, table: Table, layer: int, keys: pa.Table) -> Iterator[pa.Table]:
        """Read one layer of a table back from the spool, and add its key columns."""
        for heads, rows, records in self.spool.read_chunks((table.name, layer), self.kind.heads[layer]):
            repeated = pa.concat_tables([keys.slice(rows.start, len(rows))] * len(heads))
            key_columns = dict(zip(repeated.column_names, repeated.columns, strict=True))
            head = np.repeat(np.array(heads, np.int32), len(rows))
            chunk = pa.table({"head": head, **key_columns, **measures.arrow_columns(records.ravel())})
            # `focus` is large, so each head gets row groups of its own, and a query for one head skips the others.
            step = len(rows) if table == tables.FOCUS else len(chunk)
            yield from (chunk.slice(start, step) for start in range(0, len(chunk), step))
