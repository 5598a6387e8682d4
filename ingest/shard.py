"""One shard: a fixed range of `seq`, turned into files. A pure function of the settings and those records."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.records import Record, Skip
from attnwh.ingest.encode.batches import Batch, batches
from attnwh.ingest.encode.encoding import Encoded, encode
from attnwh.ingest.extract import measures, stored_weights
from attnwh.ingest.extract.attention_kinds import KINDS
from attnwh.ingest.extract.pooling import Pooling
from attnwh.ingest.extract.predictions import outputs_of
from attnwh.ingest.extract.spool import Spool
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.model.model_ref import ModelRef
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.plan import chosen_heads, is_causal
from attnwh.schema import tables
from attnwh.schema.part import Part
from attnwh.schema.results import SPANS
from attnwh.schema.table import Table
from attnwh.support import memory
from attnwh.support.errors import AttnwhError
from attnwh.support.executor import Advance

GENERATING = 0.9  # of the time, with --generate
MAX_WRITERS = 8  # each holds one layer of the shard


@dataclass(frozen=True)
class Shard:
    part: Part
    first: int
    records: list[Record]
    annotator: str  # the corpus's
    labels: dict[str, int]  # a classifier's id for each of the corpus's labels
    model: ModelRef
    options: IngestOptions


def write_shard(shard: Shard, advance: Advance) -> None:
    compute_shard(shard, advance)()


def compute_shard(shard: Shard, advance: Advance) -> Callable[[], None]:
    """Run the model, and give back the writing that remains. Progress is in characters of the records."""
    model, options = shard.model.model, shard.options
    if not shard.part.scratch.is_dir():
        raise AttnwhError(f"A worker cannot see {shard.part.folder}. Put --db on a file system that all of them share.")
    encoded: dict[int, Encoded] = {}
    skipped, annotator = [], annotation.create(shard.annotator, options) if options.generate else annotation.split_only
    early = GENERATING if options.generate else 0
    for seq, record in enumerate(shard.records, shard.first):
        try:
            encoded[seq] = encode(record, model, options, annotator)
        except Skip as reason:
            skipped.append({"seq": seq, "source_id": record.source_id, "reason": f"{reason} ({record.origin})"})
        advance(len(record.text) * (early if seq in encoded else 1))
    with ExitStack() as closing_up:
        spool = closing_up.enter_context(closing(Spool(shard.part.scratch)))
        extractor, outputs = (
            _Extractor(encoded, model, options, spool),
            outputs_of(model, options, encoded, shard.labels),
        )
        last = None if outputs.whole_model else max(extractor.heads)
        for batch in batches(
            model.adapter, {seq: item.alignment for seq, item in encoded.items()}, options.batch_tokens
        ):
            with extractor.kind.watching():
                outputs.receive(batch, model.adapter.attend(batch.inputs, partial(extractor.receive, batch), last))
            advance((1 - early) * sum(len(shard.records[seq - shard.first].text) for seq in batch.seqs))
        closing_up.pop_all()
    memory.release()

    def write() -> None:
        with closing(spool), shard.part as part:
            part.write_rows(tables.SKIPPED, skipped)
            if encoded:
                extractor.write(part)
                outputs.write(part)
                _write_text(part, encoded)
        memory.release()

    return write


class _Extractor:
    """Pools and measures each layer as the model produces it, and writes them all at the end."""

    def __init__(self, encoded: dict[int, Encoded], model: Model, options: IngestOptions, spool: Spool) -> None:
        self.encoded, self.options, self.spool = encoded, options, spool
        self.causal = is_causal(model, options)
        self.heads = chosen_heads(model, options)
        self.kind = KINDS[options.kind](model.adapter, self.heads)
        first, distributions = options.pool == "first", options.kind != "effective"
        self.pool = {seq: Pooling(item.alignment, first=first, causal=self.causal) for seq, item in encoded.items()}
        self.measure = {
            seq: measures.Measurer(item.words, causal=self.causal, distributions=distributions)
            for seq, item in encoded.items()
        }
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
            if self.options.stored != "none":
                self.spool.put(
                    (tables.ATTENTION.name, layer), seq, stored_weights.pack(pooled, self.causal, self.options)
                )

    def write(self, part: Part) -> None:
        lengths = {seq: item.alignment.length for seq, item in self.encoded.items()}
        seqs, sizes = np.array(list(lengths), np.int32), np.array(list(lengths.values()))
        cell_keys = {} if self.options.stored == "none" else stored_weights.keys(lengths, self.causal)
        focus_keys = {"seq": np.repeat(seqs, sizes), "idx": stored_weights.ramps(sizes)}

        def measured(table: Table, layer: int, keys: dict[str, object]) -> Iterator[pa.Table]:
            for head, records in zip(self.heads[layer], self.spool.take((table.name, layer)), strict=True):
                yield pa.table({"head": np.full(len(records), head, np.int32), **keys, **measures.columns(records)})

        def write_layer(layer: int) -> None:
            part.write(tables.FOCUS, measured(tables.FOCUS, layer, dict(focus_keys)), layer)
            summaries = pa.concat_tables(measured(tables.HEAD_MEASURES, layer, {"seq": seqs}))
            part.write(tables.HEAD_MEASURES, [summaries], layer)
            if self.options.stored != "none":
                packed = self.spool.take((tables.ATTENTION.name, layer))
                part.write(
                    tables.ATTENTION,
                    stored_weights.unpack(packed, self.heads[layer], cell_keys, self.options.stored == "sparse"),
                    layer,
                )

        with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_WRITERS)) as writers:
            list(writers.map(write_layer, self.heads))
        self.kind.write(part)
        uniform = np.concatenate(self.uniform)
        part.write(tables.UNIFORM_MEASURES, [pa.table({"seq": seqs, **measures.columns(uniform)})])


def _write_text(part: Part, encoded: dict[int, Encoded]) -> None:
    sequences = (
        {
            "seq": seq,
            "source_id": item.record.source_id,
            "doc": f"(seq {seq})" if item.record.doc is None else item.record.doc,
            "text": item.record.text,
            "label": item.record.label,
            "meta": json.dumps(item.record.meta, ensure_ascii=False),
            "length": item.alignment.length,
            "truncated": item.truncated,
            "segment_starts": [start for start, _ in item.record.parts],
            "segment_ends": [end for _, end in item.record.parts],
            "token_ids": item.alignment.token_ids,
        }
        for seq, item in encoded.items()
    )
    part.write_rows(tables.SEQUENCES, sequences)
    part.write_rows(tables.ALIGNMENTS, ({"seq": seq, **vars(item.alignment)} for seq, item in encoded.items()))
    part.write_rows(tables.WORDS, ({"seq": seq, **row} for seq, item in encoded.items() for row in item.words))
    part.write_rows(SPANS, (span.row(seq) for seq, item in encoded.items() for span in item.record.spans))
