"""From each layer's weights, as the model produces them, to a shard's rows of `attention`, `focus` and the measures."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from attnwh.ingest.encode.batches import Batch
from attnwh.ingest.encode.encoding import Encoded
from attnwh.ingest.extract import measures, stored_weights
from attnwh.ingest.extract.attention_kinds import KINDS
from attnwh.ingest.extract.pooling import Pooling
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.extract.spool import Spool
from attnwh.ingest.model.model import Model
from attnwh.schema import Part, tables
from attnwh.schema.heads import parse_heads, parse_layers
from attnwh.schema.table import Table
from attnwh.support import AttnwhError

MAX_WRITERS = 8  # each holds one layer of the shard


def chosen_heads(model: Model, settings: ExtractSettings) -> dict[int, list[int]]:
    """The heads to store, by layer."""
    layers, heads = model.adapter.layers, model.adapter.heads
    wanted = parse_heads(settings.heads or ",".join(map(str, range(1, heads + 1))), layers, heads)
    wanted = [head for head in wanted if head not in model.adapter.removed]
    within = parse_layers(settings.layers or f"1-{layers}", layers)
    chosen = {layer: found for layer in within if (found := [head for at, head in wanted if at == layer])}
    if not chosen:
        raise AttnwhError("--layers, --heads and --mask together leave no head. Leave one of them out.")
    return {layer: [0] for layer in chosen} if settings.kind == "rollout" else chosen


def is_causal(model: Model, settings: ExtractSettings) -> bool:
    """Whether the stored matrices are causal. Effective attention is not, whatever the model."""
    return model.adapter.causal and settings.kind != "effective"


class Extractor:
    """Pools and measures each layer as the model produces it, and writes them all at the end."""

    def __init__(
        self,
        encoded: dict[int, Encoded],
        model: Model,
        settings: ExtractSettings,
        storage: StorageSettings,
        spool: Spool,
    ) -> None:
        self.encoded, self.storage, self.spool = encoded, storage, spool
        self.causal = is_causal(model, settings)
        self.heads = chosen_heads(model, settings)
        self.kind = KINDS[settings.kind](model.adapter, self.heads)
        first, distributions = settings.pool == "first", settings.kind != "effective"
        self.pool = {seq: Pooling(item.alignment, first=first, causal=self.causal) for seq, item in encoded.items()}
        measurer = partial(measures.Measurer, causal=self.causal, distributions=distributions)
        self.measure = {seq: measurer(item.words) for seq, item in encoded.items()}
        self.uniform = [measure.uniform() for measure in self.measure.values()]

    def receive(self, batch: Batch, layer: int, weights: Tensor) -> None:
        if (converted := self.kind(batch, layer, weights)) is None:
            return
        tokens = converted.numpy()  # [batch, head, src, dst]
        for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
            pooled = self.pool[seq](tokens[row], place.start)
            focus, summary = self.measure[seq](pooled)
            if not np.isfinite(focus["received"]).all():
                raise AttnwhError(
                    f"{self.encoded[seq].record.origin}: layer {layer} gave a weight that is not finite. "
                    "Use --dtype float32, and check the checkpoint for NaN."
                )
            self.spool.put((tables.FOCUS.name, layer), seq, focus)
            self.spool.put((tables.HEAD_MEASURES.name, layer), seq, summary)
            if self.storage.stored != "none":
                self.spool.put(
                    (tables.ATTENTION.name, layer), seq, stored_weights.pack(pooled, self.causal, self.storage)
                )

    def write(self, part: Part) -> None:
        lengths = {seq: item.alignment.length for seq, item in self.encoded.items()}
        seqs, sizes = np.array(list(lengths), np.int32), np.array(list(lengths.values()))
        cell_keys = {} if self.storage.stored == "none" else stored_weights.keys(lengths, self.causal)
        focus_keys = {"seq": np.repeat(seqs, sizes), "idx": stored_weights.ramps(sizes)}

        def measured(table: Table, layer: int, keys: dict[str, object]) -> Iterator[pa.Table]:
            for head, records in zip(self.heads[layer], self.spool.take((table.name, layer)), strict=True):
                yield pa.table({"head": np.full(len(records), head, np.int32), **keys, **measures.columns(records)})

        def write_layer(layer: int) -> None:
            part.write(tables.FOCUS, measured(tables.FOCUS, layer, dict(focus_keys)), layer)
            summaries = pa.concat_tables(measured(tables.HEAD_MEASURES, layer, {"seq": seqs}))
            part.write(tables.HEAD_MEASURES, [summaries], layer)
            if self.storage.stored != "none":
                packed = self.spool.take((tables.ATTENTION.name, layer))
                rows = stored_weights.unpack(packed, self.heads[layer], cell_keys, self.storage.stored == "sparse")
                part.write(tables.ATTENTION, rows, layer)

        with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_WRITERS)) as writers:
            list(writers.map(write_layer, self.heads))
        self.kind.write(part)
        uniform = np.concatenate(self.uniform)
        part.write(tables.UNIFORM_MEASURES, [pa.table({"seq": seqs, **measures.columns(uniform)})])
